"""`remx verify`: runs a model on remx and on the original, and compares the results."""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from . import frontend, inspection, model_files
from .differences import Difference, difference, gradient_difference, typical
from .inputs import Input
from .locations import ORIGINAL, library_path
from .model import Model
from .reports import Report, Unusable, first_line, table
from .verify_worker import Job, Result

_PROGRESS_SECONDS = 3


class _RunFailed(Exception):
    pass


def _differences(got: Result, reference: Result) -> list[Difference]:
    """For the values that both have, in the graph's order. A name may occur many times."""

    def by_occurrence(result: Result) -> dict[tuple[str, int], Any]:
        seen: Counter[str] = Counter()
        keyed = {}
        for name, values in result.values:
            keyed[name, seen[name]] = values
            seen[name] += 1
        return keyed

    ours, theirs = by_occurrence(got), by_occurrence(reference)
    return [difference(key[0], ours[key], theirs[key]) for key in theirs if key in ours]


def _largest(got: Result, reference: Result) -> Difference:
    """Of the outputs. They pair up by position, since fusion renames them."""
    if len(got.values) != len(reference.values):
        return Difference("the list of outputs", math.inf, math.inf)
    pairs = zip(got.values, reference.values)
    differences = (difference(name, ours, theirs) for (_, ours), (name, theirs) in pairs)
    return max(differences, key=lambda one: one.relative)


def _gradient_differences(got: Result, reference: Result) -> list[Difference]:
    largest = max((typical(values) for _, values in reference.gradients), default=0)
    return [
        gradient_difference(f"the gradient of {name}", ours, theirs, largest)
        for (_, ours), (name, theirs) in zip(got.gradients, reference.gradients)
    ]


def _run(job: Job, title: str, **settings: str) -> Result:
    """Runs the job in a new process, since one process can hold only one library."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | settings | {"PYTHONPATH": search_path, "MXNET_SUBGRAPH_VERBOSE": "0"}
    with tempfile.TemporaryDirectory(prefix="remx-") as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps(job))
        with subprocess.Popen(
            [sys.executable, "-c", "from remx.verify_worker import main; main()", mailbox],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                log = _wait_with_progress(process, title)
            finally:
                process.kill()
        if process.returncode != 0:
            last_words = "".join(log.decode(errors="replace").strip().splitlines()[-1:])
            raise _RunFailed(f"it ended with status {process.returncode} {last_words}".rstrip())
        outcome: Result | str = pickle.loads(mailbox.read_bytes())
    if isinstance(outcome, str):
        raise _RunFailed(outcome)
    return outcome


def _wait_with_progress(process: subprocess.Popen[bytes], title: str) -> bytes:
    start = time.monotonic()
    while True:
        try:
            return process.communicate(timeout=_PROGRESS_SECONDS)[1]
        except subprocess.TimeoutExpired:
            print(f"Running {title}: {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def _cannot_run(reason: str) -> Report:
    return Report(False, {"error": reason}, [f"remx cannot run this model: {reason}"])


def verify(
    target: str,
    epoch: int | None,
    given: dict[str, Input],
    tolerance: float,
    seed: int,
    original: Path | None,
    train: bool,
) -> Report:
    symbol_file, params_file = model_files.find(target, epoch)
    original = frontend.original(original)
    operators = inspection.count_operators(symbol_file)
    if missing := inspection.missing_operators(operators):
        return _cannot_run(f"it lacks the operators {', '.join(missing)}")
    if any(name.startswith("Custom:") for name in operators):
        raise Unusable(
            "the model has Custom operators, which only your program can register: "
            "use `remx verify --script PROGRAM`"
        )
    try:
        model = Model(symbol_file, params_file)
    except frontend.load().MXNetError as error:
        return _cannot_run(first_line(error))
    inputs = model.make_inputs(given, seed)
    job = Job(symbol_file.absolute(), params_file.absolute(), inputs, train, seed)
    return _Comparison(job, original, tolerance).report()


@dataclass
class _Comparison:
    job: Job
    original: Path
    tolerance: float

    def on_remx(self, every_node: bool = False) -> Result:
        title = "every node on remx" if every_node else "on remx"
        job = replace(self.job, every_node=every_node)
        return _run(job, title, REMX_LIBRARY=str(library_path()))

    def on_original(self, fused: bool = False, every_node: bool = False) -> Result:
        title = f"{'every node ' * every_node}on the original, fusion {'on' if fused else 'off'}"
        job = replace(self.job, every_node=every_node, library=self.original)
        settings = {} if fused else {"MXNET_SUBGRAPH_BACKEND": "NONE"}
        return _run(job, title, REMX_LIBRARY=ORIGINAL, **settings)

    def report(self) -> Report:
        # The original's fusion gets some models wrong, so it gives the time and not the values.
        try:
            reference = self.on_original()
        except _RunFailed as error:
            raise Unusable(
                f"the original cannot run this model ({error}): check --input and --original"
            ) from None
        if not any(np.isfinite(v).any() for _, v in reference.values if not v.dtype.names):
            raise Unusable(
                "the original gives no finite value to compare: pass real data as "
                "--input NAME:FILE.npy"
            )
        if self.job.train and not any(typical(values) for _, values in reference.gradients):
            raise Unusable("the original gives no weight a gradient: leave out --train")
        try:
            ours = self.on_remx()
        except _RunFailed as error:
            return _cannot_run(str(error))
        try:
            fused = self.on_original(fused=True)
        except _RunFailed:
            fused = reference

        largest, own_error = _largest(ours, reference), _largest(fused, reference)
        agree = largest.relative <= self.tolerance
        first = None if agree else self.first_difference()
        facts = {
            "symbol": str(self.job.symbol_file),
            "params": str(self.job.params_file),
            "tolerance": self.tolerance,
            "largest_difference": largest.facts(),
            "first_difference": first and first.facts(),
            "original_fusion_difference": own_error.facts(),
            "milliseconds": {"remx": ours.milliseconds, "original": fused.milliseconds},
        }
        rows = [
            ("Largest difference", str(largest)),
            ("Time on remx", f"{ours.milliseconds:.3f} ms"),
            ("Time on the original", f"{fused.milliseconds:.3f} ms"),
        ]
        if first:
            rows.append(("First node that differs", str(first)))
        outputs_agree = agree
        if self.job.train:
            gradients = _gradient_differences(ours, reference)
            worst = max(gradients, key=lambda one: one.relative)
            wrong = next((one for one in gradients if one.exceeds(self.tolerance)), None)
            facts["largest_gradient_difference"] = worst.facts()
            facts["first_gradient_difference"] = wrong and wrong.facts()
            rows.insert(1, ("Largest in a gradient", str(worst)))
            if wrong:
                agree = False
                rows.append(("First gradient that differs", str(wrong)))
        lines = table(rows, indent="")
        if not outputs_agree and not first:
            lines.append(
                "A run of every node, which nothing fuses, did not show the difference: "
                "try again with REMX_OPTIMIZE=0."
            )
        if own_error.relative > self.tolerance:
            lines.append(
                f"With its default fusion, the original differs from itself: {own_error}. "
                "The reference is its result with fusion off."
            )
        verdict = "agrees with the original within" if agree else "DIFFERS by more than"
        return Report(agree, facts, [*lines, f"remx {verdict} {self.tolerance:g}."])

    def first_difference(self) -> Difference | None:
        """None if the nodes cannot be compared, or agree once all are outputs and none is fused."""
        try:
            nodes = _differences(self.on_remx(every_node=True), self.on_original(every_node=True))
        except _RunFailed:
            return None
        return next((node for node in nodes if node.relative > self.tolerance), None)
