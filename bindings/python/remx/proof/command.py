"""Starts the two runs, and reports how they compare."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..locations import ORIGINAL, library_path
from ..reports import Report, Unusable, table
from .ledger import Mismatch, Tally
from .worker import Job

_PROGRESS_SECONDS = 10
_KINDS = {
    "values": "values",
    "gradients": "gradients",
    "weights": "weights",
    "images": "decoded images",
}


def verify_script(job: Job, timeout: float) -> Report:
    name = job.arguments[0]
    _say(f"{name} will run twice, on the original and then on remx, and may write its files twice.")
    with tempfile.TemporaryDirectory(prefix="remx-") as scratch:
        folder = Path(scratch)
        # The original's fusion gets some models wrong.
        settings = {"REMX_LIBRARY": ORIGINAL, "MXNET_SUBGRAPH_BACKEND": "NONE"}
        theirs = _run(job, folder, timeout, "the original", settings)
        if theirs.failure:
            raise Unusable(f"{name} fails on the original: {theirs.failure}")
        if theirs.is_out_of_space:
            raise Unusable(
                f"{name} gives more values than fit in {folder.parent}: lower --steps, "
                "give it less data, or set TMPDIR"
            )
        if not theirs.counts.keys() - {"images"}:
            raise Unusable(
                f"{name} reads no array and computes no gradient, so there is nothing to compare"
            )
        settings = {"REMX_LIBRARY": str(library_path())}
        ours = _run(replace(job, original=None), folder, timeout, "remx", settings)
    return _report(job, ours, theirs)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _run(job: Job, folder: Path, timeout: float, title: str, settings: dict[str, str]) -> Tally:
    """In a new process, since one process can hold only one library."""
    (folder / "job").write_bytes(pickle.dumps(job))
    (folder / "pulse").write_text("0")
    (folder / "tally").unlink(missing_ok=True)
    # A program that is stopped leaves its temporary files.
    settings = settings | {"TMPDIR": tempfile.mkdtemp(dir=folder), "MXNET_SUBGRAPH_VERBOSE": "0"}
    defaults = {"PYTHONHASHSEED": "0", "MPLBACKEND": "agg"}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-c", "from remx.proof.worker import main; main()", folder],
            env=defaults | dict(os.environ) | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
    try:
        has_ended = _wait(process, folder / "pulse", timeout, title)
    finally:
        # With the workers that it has started.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    if not has_ended:
        advice = "give it less to do, or raise --timeout"
        return Tally(failure=f"it did not end or reach a new step in {timeout:g} s: {advice}")
    if not (folder / "tally").exists():
        last = (folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
        return Tally(failure=" ".join([f"it ended with status {process.returncode}", *last]))
    tally: Tally = pickle.loads((folder / "tally").read_bytes())
    return tally


def _wait(process: subprocess.Popen[bytes], pulse: Path, timeout: float, title: str) -> bool:
    start = shown = time.monotonic()
    step, deadline = "0", start + timeout
    while (now := time.monotonic()) < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
            return True
        if (latest := pulse.read_text() or step) != step:
            step, deadline = latest, now + timeout
        if now - shown > _PROGRESS_SECONDS and sys.stderr.isatty():
            shown = now
            _say(f"Running on {title}: {now - start:.0f} s, step {step}")
    return False


def _mismatch_facts(mismatch: Mismatch) -> dict[str, Any]:
    calls = [{"file": c.file, "line": c.number, "code": c.text()} for c in mismatch.calls]
    own_line = calls[-1] if calls else dict.fromkeys(("file", "line", "code"))
    return mismatch.difference.facts() | {"step": mismatch.step, **own_line, "calls": calls}


def _trouble(ours: Tally, theirs: Tally) -> str | None:
    """Why the second run proves nothing, if that is so."""
    if ours.failure:
        return f"The program fails on remx: {ours.failure}"
    cause = "It may depend on the clock, or on files that its first run wrote."
    if ours.backward_passes != theirs.backward_passes:
        passes = f"{theirs.backward_passes} on the original and {ours.backward_passes} on remx"
        return f"The program's backward passes number {passes}. {cause}"
    if 2 * sum(ours.counts.values()) < sum(theirs.counts.values()):
        return f"On remx the program did not reach most of its values. {cause}"
    return None


def _report(job: Job, ours: Tally, theirs: Tally) -> Report:
    first, trouble = ours.first_mismatch, _trouble(ours, theirs)
    unpaired = sum((theirs.counts - ours.counts).values())
    facts = {
        "program": job.arguments,
        "tolerance": job.tolerance,
        "steps": ours.steps,
        "stopped_early": ours.is_cut_short,
        "compared": {kind: ours.counts[kind] for kind in _KINDS},
        "not_compared": unpaired,
        "differences": ours.mismatches,
        "first_difference": first and _mismatch_facts(first),
        "turned_off": sorted(theirs.turned_off),
        "known_differences": sorted(ours.known_differences),
        "seconds": {"remx": ours.seconds, "original": theirs.seconds},
        "error": trouble,
    }
    counts = [f"{ours.counts[kind]} {noun}" for kind, noun in _KINDS.items() if ours.counts[kind]]
    ending = "then the program was stopped" if ours.is_cut_short else "to the program's end"
    rows = [
        ("Steps", f"{ours.steps}, {'until it failed' if ours.failure else ending}"),
        ("Arrays compared", ", ".join(counts) or "none"),
        ("Time on remx", f"{ours.seconds:.3f} s"),
        ("Time on the original", f"{theirs.seconds:.3f} s"),
    ]
    if first:
        when = f"in step {first.step}" if first.step else "before any step"
        rows.append(("First difference", f"{first.difference}, {when}"))
        rows += [("", f"{line}: {line.text()}") for line in reversed(first.calls)]
        rows.append(("Arrays that differ", str(ours.mismatches)))
    lines = table(rows, indent="")
    lines += [f"{part} was off in both runs." for part in sorted(theirs.turned_off)]
    lines += sorted(ours.known_differences)
    if unpaired and not trouble:
        lines.append(f"{unpaired} arrays of the first run had no counterpart in the second.")
    verdict = "DIFFERS by more than" if first else "agrees with the original within"
    if first or not trouble:
        lines.append(f"remx {verdict} {job.tolerance:g}.")
    return Report(not first and not trouble, facts, [*lines, trouble] if trouble else lines)
