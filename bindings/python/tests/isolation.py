"""Runs trials in a forked child, so that an abort or a hang is only a finding."""

import mmap
import os
import resource
import signal
from pathlib import Path

import mxnet as mx

SECONDS_PER_TRIAL = int(os.getenv("TRIAL_SECONDS", 60))
SPARE_BYTES = 1 << 30


def address_space():
    return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE


def _run_from(first, trials, record):
    size = address_space() + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (size, size))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGALRM, signal.SIGABRT, signal.SIGSEGV):
        signal.signal(number, signal.SIG_DFL)
    for index in range(first, len(trials)):
        record[:8] = index.to_bytes(8, "little")
        signal.alarm(SECONDS_PER_TRIAL)
        for step in (trials[index][1], mx.nd.waitall):
            try:
                step()
            except Exception as error:
                if isinstance(error, AssertionError) or "InternalError" in repr(error):
                    record[8:] = str(error).encode()[:1000].ljust(1000)
                    return 1
    return 0


def findings_of(trials):
    """Each trial is a description and a function, which may raise any error but a caught panic or
    a failed assertion. The child's memory and time are capped."""
    findings, first = [], 0
    while first < len(trials):
        record = mmap.mmap(-1, 1008)
        if (child := os.fork()) == 0:
            try:
                os._exit(_run_from(first, trials, record))
            finally:
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == 0:
            break
        index = int.from_bytes(record[:8], "little")
        cause = signal.Signals(-status).name if status < 0 else record[8:].decode(errors="replace")
        findings.append(f"{trials[index][0]}: {cause.strip()}")
        first = index + 1
    return findings
