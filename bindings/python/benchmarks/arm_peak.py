"""How near the micro-kernels of an aarch64 library come to a core's peak, in llvm-mca's model.

python arm_peak.py LIBRARY

It takes the inner loop of the 6-row, 4-vector tile, and fails below 90% or if that loop spills.
"""

import re
import subprocess
import sys

CORES = ["neoverse-n1", "neoverse-v1"]
# The multiply-adds in one turn of the loop: rows, vectors and steps of depth.
COUNT = 6 * 4 * 4
KERNELS = {"float32": "fmla", "INT8": "sdot"}
TARGET = 0.9


def output_of(*command: str, given: str = "") -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def instructions_of(library: str) -> list[tuple[int, str]]:
    text = output_of("aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", library)
    return [(int(at, 16), line) for at, line in re.findall(r"^ +(\w+):\t([^</\n]*)", text, re.M)]


def inner_loop(code: list[tuple[int, str]], multiply: str) -> list[str]:
    """The shortest stretch up to a backward branch that has a whole turn's multiplications."""
    loops = []
    for end, (address, line) in enumerate(code):
        branch = re.match(r"(?:b|b\.\w+|[ct]bn?z)\t(?:.*, )?([0-9a-f]+) $", line)
        length = (address - int(branch[1], 16)) // 4 if branch else 0
        if COUNT < length < 3 * COUNT:
            body = [line for _, line in code[end - length : end + 1]]
            if sum(line.startswith(multiply) and "[0]" in line for line in body) == COUNT:
                loops.append(body)
    return min(loops, key=len)


def cycles_of(loop: list[str], core: str) -> int:
    lines = (re.sub(r"\b[0-9a-f]{5,} $", "start", line) for line in loop)
    options = ["-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    report = output_of("llvm-mca-19", *options, given="\n".join(["start:", *lines]))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0])


def main(library: str) -> bool:
    code, is_met = instructions_of(library), True
    print("| Micro-kernel | Core | Share of the peak | Uses of the stack |\n|---|---|---:|---:|")
    for name, multiply in KERNELS.items():
        loop = inner_loop(code, multiply)
        spills = sum("[sp" in line or "[x29" in line for line in loop)
        for core in CORES:
            # The peak is the same multiplications with nothing else to do.
            alone = [line for line in loop if line.startswith(multiply)]
            share = cycles_of(alone, core) / cycles_of(loop, core)
            print(f"| {name} | {core} | {share:.0%} | {spills} |")
            is_met &= share >= TARGET and not spills
    return is_met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
