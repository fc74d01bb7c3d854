"""The `remx` command. Its parts are imported late, so that `remx run` does not import NumPy."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from .activation import LibraryError
from .reports import Report, Unusable
from .run import check, run

_EXIT_CODES = """exit codes:
  0  all is well
  1  a problem in the setup, something that remx lacks, or a difference
  2  the command could not do its work: bad input, or no frontend
`remx run` exits as its program does."""


_STEPS, _TIMEOUT = 5, 120


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Unusable(f"{message}: see `{self.prog} --help`")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **also_unused: Any) -> None:
        from importlib import metadata

        try:
            print("remx", metadata.version("remx"))
        except metadata.PackageNotFoundError:
            raise Unusable("remx is not installed, so it has no version: use pip") from None
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="remx",
        description="Runs MXNet programs on remx, and checks that the swap is safe.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")

    runner = command("run", "run a Python program on remx, with no edit to it")
    runner.usage = "remx run [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    runner.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    runner.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")

    doctor = command("doctor", "show what is in use, and what to do about each problem")
    inspect = command("inspect", "describe a .params file or a model, and what of it remx lacks")
    verify = command("verify", "run a model or a program on remx and on the original, and compare")
    verify.usage = (
        "remx verify [OPTION ...] MODEL\n"
        "       remx verify [OPTION ...] --script (SCRIPT | -m MODULE) [ARGUMENT ...]"
    )
    quantize = command("quantize", "make an INT8 model, and measure it against the float32 one")
    model = "a checkpoint prefix, or a folder with one symbol file and one .params file"
    inspect.add_argument("model", metavar="PATH", help=f"a .params file, a symbol file, {model}")
    verify.add_argument("model", metavar="MODEL", nargs="?", help=model)
    verify.add_argument(
        "--script",
        nargs=argparse.REMAINDER,
        help="a program and its arguments, which runs twice. It must be the last option",
    )
    for one in (inspect, verify):
        one.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME:SHAPE",
            help="once for each input: data:1,3,224,224 or data:1,128:int32 or data:sample.npy",
        )
    _add_quantize_options(quantize, model)
    for one in (inspect, verify, quantize):
        one.add_argument("--epoch", type=int, help="with a prefix (default: the latest)")
    inspect.add_argument(
        "--plan",
        action="store_true",
        help="run the model, and print its compiled program with the time of each instruction",
    )
    verify.add_argument("--train", action="store_true", help="compare a model's gradients too")
    verify.add_argument("--steps", type=int, help=f"of a program's training (default: {_STEPS})")
    verify.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"for a program to end or to reach its next step (default: {_TIMEOUT})",
    )
    verify.add_argument(
        "--tolerance",
        type=float,
        help="the difference allowed, as a share of each array's largest value "
        "(default: 1e-4, or 1e-3 with --script or --train)",
    )
    verify.add_argument("--seed", type=int, default=0, help="of the random numbers (default: 0)")
    verify.add_argument(
        "--original",
        type=Path,
        metavar="FILE",
        help="the libmxnet.so to compare with (default: the frontend's own)",
    )
    for one in (doctor, inspect, verify, quantize):
        one.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _add_quantize_options(parser: argparse.ArgumentParser, about_model: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=about_model)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME:FILE.npy",
        help="once for each input: real samples to calibrate on, along the file's first axis",
    )
    parser.add_argument("--output", required=True, metavar="PREFIX", help="of the new checkpoint")
    parser.add_argument("--batch-size", type=int, default=1, help="samples at a time (default: 1)")
    parser.add_argument(
        "--tolerance",
        type=float,
        help="keep the most harmful layers in float32 until the error is this share of each "
        "output's norm, or less",
    )


def _report(options: argparse.Namespace) -> Report:
    from . import doctor, inputs, inspection, plan, quantize, verify

    if options.command == "doctor":
        return doctor.doctor()
    given = inputs.parse(options.input)
    if options.command == "inspect" and options.plan:
        return plan.describe(options.model, options.epoch, given)
    if options.command == "inspect":
        return inspection.inspect(options.model, options.epoch, given)
    if options.command == "quantize":
        if options.tolerance is not None and not 0 <= options.tolerance < math.inf:
            raise Unusable("--tolerance must be finite, and 0 or more")
        settings = options.output, options.batch_size, options.tolerance
        return quantize.quantize(options.model, options.epoch, given, *settings)
    is_script = options.script is not None
    if options.tolerance is None:
        options.tolerance = 1e-3 if is_script or options.train else 1e-4
    if not 0 <= options.tolerance < math.inf or options.seed < 0:
        raise Unusable("--tolerance and --seed must be finite, and 0 or more")
    if is_script == (options.model is not None):
        raise Unusable("give either a model or --script PROGRAM: see `remx verify --help`")
    if is_script:
        return _verify_script(options)
    if options.steps is not None or options.timeout is not None:
        raise Unusable("--steps and --timeout are for a program: give --script, or leave them out")
    return verify.verify(
        options.model,
        options.epoch,
        given,
        options.tolerance,
        options.seed,
        options.original,
        options.train,
    )


def _verify_script(options: argparse.Namespace) -> Report:
    from . import frontend
    from .proof.command import verify_script
    from .proof.worker import Job

    if options.input or options.epoch is not None or options.train:
        raise Unusable("--input, --epoch and --train are for a model: leave them out")
    steps = _STEPS if options.steps is None else options.steps
    timeout = _TIMEOUT if options.timeout is None else options.timeout
    if steps < 1 or not timeout > 0:
        raise Unusable("--steps and --timeout must be above 0")
    is_module = options.script[:1] == ["-m"]
    program = options.script[is_module:]
    check(is_module, program, "remx verify --script")
    original = frontend.original(options.original)
    job = Job(is_module, program, steps, options.seed, options.tolerance, original)
    return verify_script(job, timeout)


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
    arguments, program = sys.argv[1:], None
    if arguments[:1] == ["verify"] and "--script" in arguments:
        # argparse would take a `--` among the program's arguments for its own.
        start = arguments.index("--script")
        arguments, program = arguments[:start], arguments[start + 1 :]
    try:
        options = _parser().parse_args(arguments)
        if program is not None:
            options.script = program
        if options.command != "run":
            return _print_report(options)
        run(options.is_module, options.program)
        return 0
    except (Unusable, LibraryError) as error:
        print(f"remx: {error}", file=sys.stderr)
        if "--json" in arguments and arguments[0] != "run":
            print(json.dumps({"ok": False, "error": str(error)}))
        return 2
