"""The `remx` command. Its parts are imported late, so that `remx run` does not import NumPy."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path
from typing import NoReturn

from .activation import LibraryError
from .reports import Report, Unusable
from .run import run

_EXIT_CODES = """exit codes:
  0  all is well
  1  a problem in the setup, something that remx lacks, or a difference
  2  the command could not do its work: bad input, or no frontend
`remx run` exits as its program does."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Unusable(f"{message}: see `{self.prog} --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="remx",
        description="Runs MXNet programs on remx, and checks that the swap is safe.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")

    runner = command("run", "run a Python program on remx, with no edit to it")
    runner.usage = "remx run [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    runner.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")

    doctor = command("doctor", "show what is in use, and what to do about each problem")
    inspect = command("inspect", "describe a .params file or a model, and what of it remx lacks")
    verify = command("verify", "run a model on remx and on the original, and compare the results")
    model = "a checkpoint prefix, or a folder with one symbol file and one .params file"
    inspect.add_argument("model", metavar="PATH", help=f"a .params file, a symbol file, {model}")
    verify.add_argument("model", metavar="MODEL", help=model)
    for one in (inspect, verify):
        one.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME:SHAPE",
            help="once for each input: data:1,3,224,224 or data:1,128:int32 or data:sample.npy",
        )
        one.add_argument("--epoch", type=int, help="with a prefix (default: the latest)")
    verify.add_argument(
        "--tolerance",
        type=float,
        default=1e-4,
        help="the difference allowed, as a share of each output's largest value (default: 1e-4)",
    )
    verify.add_argument("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    verify.add_argument(
        "--original",
        type=Path,
        metavar="FILE",
        help="the libmxnet.so to compare with (default: the frontend's own)",
    )
    for one in (doctor, inspect, verify):
        one.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _report(options: argparse.Namespace) -> Report:
    from . import doctor, inputs, inspection, verify

    if options.command == "doctor":
        return doctor.doctor()
    given = inputs.parse(options.input)
    if options.command == "inspect":
        return inspection.inspect(options.model, options.epoch, given)
    if not 0 <= options.tolerance < math.inf or options.seed < 0:
        raise Unusable("--tolerance and --seed must be finite, and 0 or more")
    return verify.verify(
        options.model, options.epoch, given, options.tolerance, options.seed, options.original
    )


def _print_report(options: argparse.Namespace) -> int:
    try:
        report = _report(options)
    except OSError as error:
        raise Unusable(f"{error}: check the path, its permissions and the free space") from None
    except KeyboardInterrupt:
        return 130
    facts = {"ok": report.ok} | report.facts
    try:
        print(json.dumps(facts, indent=2) if options.json else "\n".join(report.lines), flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0 if report.ok else 1


def main() -> int:
    arguments = sys.argv[1:]
    try:
        options = _parser().parse_args(arguments)
        if options.command != "run":
            return _print_report(options)
        run(options.is_module, options.program)
        return 0
    except (Unusable, LibraryError) as error:
        print(f"remx: {error}", file=sys.stderr)
        if "--json" in arguments and arguments[0] != "run":
            print(json.dumps({"ok": False, "error": str(error)}))
        return 2
