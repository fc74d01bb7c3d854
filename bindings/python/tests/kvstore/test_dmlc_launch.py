"""Jobs that start as `tools/launch.py` and SageMaker start them, on the loopback address."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet.base import _LIB, c_str_array, check_call

from kvstore import async_ranks, rank_checks
from kvstore.mpi_job import TIME_LIMIT, launcher
from kvstore.rank_training import gluon_hybridized


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def run_job(function, *args, workers=2, absent=0, prefix=(), **env):
    """Every process runs the same script. Gives the status and output of each, scheduler first."""
    launcher("mpich")
    module = function.__module__
    command = [sys.executable, "-c", f"import {module}; {module}.{function.__name__}(*{args!r})"]
    env = os.environ | env | {
        "PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1",
        "DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": str(free_port()),
        "DMLC_NUM_WORKER": str(workers), "DMLC_NUM_SERVER": "1",
    }  # fmt: skip
    roles = ["scheduler", "server", *["worker"] * (1 if prefix else workers - absent)]
    with contextlib.ExitStack() as cleanup:
        processes = []
        for task, role in enumerate(roles):
            processes.append(
                subprocess.Popen(
                    [*(prefix if role == "worker" else ()), *command],
                    env=env | {"DMLC_ROLE": role, "DMLC_TASK_ID": str(task)},
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                )
            )  # fmt: skip
            cleanup.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=TIME_LIMIT)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def listening_addresses():
    """Those of this process's TCP sockets, as the kernel prints them."""
    own = {
        os.path.realpath(path).rpartition("[")[2][:-1] for path in Path("/proc/self/fd").iterdir()
    }
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path("/proc/net", name).read_text().splitlines()
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in own}


def train_in_both_ways(folder):
    weights = gluon_hybridized("dist_sync")
    for name, expected in gluon_hybridized("local").items():
        np.testing.assert_allclose(weights[name], expected, rtol=1e-4, atol=1e-6)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(os.environ["DMLC_PS_ROOT_PORT"])))
    assert listening_addresses() <= {"0100007F", "0" * 24 + "01000000"}
    assert "PMI_" not in subprocess.run("env", capture_output=True, text=True).stdout
    assert mx.kv.create("dist_sync").rank == int(os.environ["DMLC_TASK_ID"]) - 2
    async_ranks.check_all(folder)


def test_workers_train_while_the_other_roles_wait(tmp_path):
    statuses, outputs = run_job(train_in_both_ways, str(tmp_path))
    assert statuses == [0] * 4, outputs
    assert ["all hold" in output for output in outputs] == [False, False, True, True]


def print_size():
    print("size", mx.kv.create("dist_sync").num_workers)


def test_one_worker_needs_no_mpi():
    statuses, outputs = run_job(print_size, workers=1, REMX_MPI_LIBRARY="absent.so")
    assert statuses == [0] * 3 and "size 1" in outputs[2], outputs


def test_workers_that_mpirun_has_started():
    statuses, outputs = run_job(print_size, prefix=[*launcher("openmpi"), "-n", "2"])
    assert statuses == [0] * 3 and outputs[2].count("size 2") == 2, outputs


def fail_on_rank_1(how, folder):
    store = mx.kv.create("dist_async")
    if store.rank == 1:
        # Like a loader's worker, it outlives its parent.
        if how == "killed" and os.fork() == 0:
            os.closerange(1, 3)
            while os.path.exists(folder):
                time.sleep(0.1)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL) if how == "killed" else sys.exit(3)
    store._barrier()


@pytest.mark.parametrize("how", ["killed", "exits"])
def test_a_worker_that_dies_ends_every_process(how):
    with tempfile.TemporaryDirectory() as folder:
        statuses, outputs = run_job(fail_on_rank_1, how, folder)
    assert 0 not in statuses, outputs
    assert all("worker 1" in output for output in outputs[:2]), outputs
    assert "worker 1" in outputs[2] or "rank 1" in outputs[2], outputs


def test_a_worker_that_never_arrives_is_an_error():
    statuses, outputs = run_job(print_size, absent=1, REMX_DIST_TIMEOUT="4")
    assert 0 not in statuses and all("REMX_DIST_TIMEOUT" in output for output in outputs), outputs
    assert "of 2 workers" in outputs[0]


def test_without_mpich_the_package_is_named():
    statuses, outputs = run_job(
        print_size, absent=1, REMX_MPI_LIBRARY="libmpi.so.40", REMX_DIST_TIMEOUT="4"
    )
    assert 0 not in statuses and "Install the package mpich" in outputs[2], outputs


def test_settings_that_are_missing_or_wrong_are_named():
    address = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": "many"}
    steps = [{}, {"DMLC_ROLE": "worker"}, address, {"DMLC_ROLE": "chief"}]
    lines = run_fresh(
        rank_checks.print_errors_of_create, *steps, DMLC_ROLE="server"
    ).stdout.splitlines()
    culprits = ["DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT=many", "'chief'"]
    assert all(culprit in line for culprit, line in zip(culprits, lines, strict=True))


def take_a_role_from_the_c_api():
    check_call(_LIB.MXInitPSEnv(1, c_str_array(["DMLC_ROLE"]), c_str_array(["server"])))
    is_server = ctypes.c_int()
    check_call(_LIB.MXKVStoreIsServerNode(ctypes.byref(is_server)))
    assert is_server.value == 1


def test_a_role_from_the_c_api_counts_too():
    run_fresh(take_a_role_from_the_c_api)
