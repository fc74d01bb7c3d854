"""Runs the program once, with the probes, on the library that the environment selects."""

from __future__ import annotations

import atexit
import ctypes
import os
import pickle
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .. import importing
from ..reports import reason
from ..run import run
from . import draws, lines, probes
from .graph_draws import share_graph_draws
from .ledger import ComparingLedger, Ledger
from .patching import Arrays

_PR_SET_PDEATHSIG = 1


@dataclass
class Job:
    is_module: bool
    arguments: list[str]
    steps: int
    seed: int
    tolerance: float
    # The first run has the original's library. The second has None, and compares.
    original: Path | None


class _Run:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.folder = job, folder
        self.ledger = Ledger(folder) if job.original else ComparingLedger(folder, job.tolerance)
        self.training: probes.Training | None = None

    def attach(self, mx: Any) -> None:
        arrays = Arrays(mx, self.ledger)
        draws.share_operator_draws(mx, arrays)
        draws.share_batches(mx, arrays)
        share_graph_draws(mx, arrays)
        probes.watch_reads(mx, arrays, self.stop_if_out_of_space)
        self.training = probes.Training(mx, arrays, self.before_step)

    def stop_if_out_of_space(self) -> None:
        if self.ledger.tally.is_out_of_space and not self.ledger.is_in_child():
            self.finish()

    def before_step(self) -> None:
        self.stop_if_out_of_space()
        if self.ledger.tally.steps == self.job.steps and not self.ledger.is_in_child():
            self.ledger.tally.is_cut_short = True
            self.finish()
        # The command sees from this that the program is getting on.
        (self.folder / "pulse").write_text(str(self.ledger.tally.steps + 1))

    def run_program(self) -> None:
        if self.job.original:
            # If it does not load, this error names the file, and the frontend is not blamed.
            ctypes.CDLL(str(self.job.original))
            os.environ["MXNET_LIBRARY_PATH"] = str(self.job.original)
        draws.seed_python(self.ledger, self.job.seed)
        # The program imports the frontend itself, since it may first set variables for it.
        importing.after_import("mxnet", self.attach)
        try:
            run(self.job.is_module, self.job.arguments)
        except SystemExit as stop:
            if stop.code or self.ledger.is_in_child():
                raise
        if self.training:
            self.training.compare_updates()
            self.training.statistics.end()

    def finish(self) -> NoReturn:
        """Skips the program's own clean-up, which might save a model that is hardly trained."""
        (self.folder / "tally").write_bytes(pickle.dumps(self.ledger.close()))
        os._exit(0)


def main() -> None:
    # The command cannot stop this process if it is killed itself.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    folder = Path(sys.argv[1])
    this_run = _Run(pickle.loads((folder / "job").read_bytes()), folder)
    try:
        this_run.run_program()
    except BaseException as error:
        if this_run.ledger.is_in_child():
            raise
        where = "".join(f" at {line}" for line in lines.of_error(error)[-1:])
        said = reason(error)
        if isinstance(error, SystemExit):
            said = f"it exits with {said}{_last_words(folder)}"
        elif not said.startswith(type(error).__name__):
            said = f"{type(error).__name__}: {said}"
        this_run.ledger.tally.failure = said + where
        this_run.finish()
    if not this_run.ledger.is_in_child():
        # Python first waits for the program's threads.
        atexit.register(this_run.finish)


def _last_words(folder: Path) -> str:
    sys.stderr.flush()
    last = (folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
    return "".join(f' after "{line[:200]}"' for line in last)
