"""The `dist` stores, under Open MPI and MPICH and with no launcher."""

import ctypes
import functools
import pickle
import re
import time
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from fresh_process import run_fresh
from mxnet.base import _LIB, check_call

from kvstore import rank_checks
from kvstore.mpi_job import MPIS, launcher, run_job, two_hosts
from kvstore.rank_checks import CHECKS, LARGE
from kvstore.rank_training import TRAININGS


def name_of(function):
    return function.__name__


class Job:
    def __init__(self, command, ranks, folder, check_count):
        arguments = (rank_checks.train_and_check, str(folder), check_count)
        self.status, self.output = run_job(command, ranks, *arguments)
        self.files = [folder / f"rank{rank}" for rank in range(ranks)]

    def results(self, function):
        """Those of each rank."""
        saved = [pickle.loads(file.read_bytes()) if file.exists() else {} for file in self.files]
        assert all(function.__name__ in results for results in saved), self.output
        return [results[function.__name__] for results in saved]


@pytest.fixture(scope="module", params=[(mpi, ranks) for mpi in MPIS for ranks in (2, 3)], ids=str)
def job(request, tmp_path_factory):
    mpi, ranks = request.param
    return Job(launcher(mpi), ranks, tmp_path_factory.mktemp("job"), len(CHECKS))


@functools.cache
def in_one_process(train):
    return train("local")


def assert_trained_as_one_process(job, train):
    first, *others = job.results(train)
    assert first.keys() == in_one_process(train).keys()
    for name, expected in in_one_process(train).items():
        assert all(other[name].tobytes() == first[name].tobytes() for other in others), name
        np.testing.assert_allclose(first[name], expected, rtol=1e-4, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("train", TRAININGS, ids=name_of)
def test_weights_are_identical_on_all_ranks_and_match_one_process(job, train):
    assert_trained_as_one_process(job, train)


@pytest.mark.parametrize("check", CHECKS, ids=name_of)
def test_on_every_rank(job, check):
    assert set(job.results(check)) == {"passed"}


def test_a_job_ends_cleanly(job):
    assert job.status == 0, job.output


@pytest.mark.parametrize("mpi", MPIS)
def test_ranks_in_separate_network_namespaces(mpi, tmp_path):
    with two_hosts(tmp_path) as hosts:
        job = Job(hosts.launcher(mpi), 2, tmp_path, check_count=2)
        assert job.status == 0, job.output
        # Those checks broadcast one large array and sum another.
        assert hosts.bytes_sent() > 2 * 4 * LARGE
    for train in TRAININGS:
        assert_trained_as_one_process(job, train)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("mpi", MPIS)
def test_a_killed_rank_ends_the_job_and_the_checkpoint_stays_whole(mpi, tmp_path):
    checkpoint = str(tmp_path / "checkpoint")
    mx.nd.save(checkpoint, [mx.nd.zeros(LARGE)])
    status, _ = run_job(launcher(mpi), 2, rank_checks.be_killed_while_rank_0_saves, str(tmp_path))
    assert status != 0
    survivor, deadline = (tmp_path / "pid0").read_text(), time.monotonic() + 30
    while is_running(survivor):
        assert time.monotonic() < deadline, "rank 0 has outlived the job"
        time.sleep(0.01)
    (saved,) = mx.nd.load(checkpoint)
    assert saved.shape == (LARGE,) and np.unique(saved.asnumpy()).tolist() in ([0], [1])


@pytest.mark.parametrize(
    "mpi, program, arguments",
    [
        ("openmpi", rank_checks.raise_with_a_push_pending, []),
        ("mpich", rank_checks.raise_with_a_push_pending, []),
        ("mpich", rank_checks.raise_with_a_push_pending, ["libmpich.so.12"]),
        ("mpich", rank_checks.raise_before_the_first_store, []),
    ],
)
def test_a_rank_that_raises_ends_the_job(mpi, program, arguments):
    status, output = run_job(launcher(mpi), 2, program, *arguments)
    assert status != 0 and "the disk is full" in output, output


def test_an_error_that_the_program_never_saw_fails_the_job():
    status, output = run_job(launcher("mpich"), 2, rank_checks.never_look_at_a_failed_push)
    assert status != 0 and "the ranks disagree" in output, output


def test_a_stalled_rank_is_given_up_and_the_naive_engine_fails_in_the_push():
    settings = {"REMX_DIST_TIMEOUT": "3", "MXNET_ENGINE_TYPE": "NaiveEngine"}
    status, output = run_job(launcher("mpich"), 2, rank_checks.stall, **settings)
    assert status != 0 and "REMX_DIST_TIMEOUT" in output, output
    assert "the push returned" not in output


@pytest.mark.parametrize("train", TRAININGS, ids=name_of)
def test_with_no_launcher_the_store_is_a_world_of_one(train):
    store = mx.kv.create(TRAININGS[train])
    assert (store.type, store.rank, store.num_workers) == (TRAININGS[train], 0, 1)
    store._barrier()
    np.testing.assert_equal(train(TRAININGS[train]), in_one_process(train))


def test_the_feature_is_listed():
    assert mx.runtime.Features().is_enabled("DIST_KVSTORE")


def test_server_calls(capfd):
    store, dead = mx.kv.create("dist_sync"), ctypes.c_int(-1)
    check_call(_LIB.MXKVStoreSetBarrierBeforeExit(store.handle, 0))
    check_call(_LIB.MXKVStoreGetNumDeadNode(store.handle, 0, ctypes.byref(dead), 1))
    assert dead.value == 0
    store._send_command_to_servers(0, "an optimizer")
    assert "MXKVStoreSetUpdater" in capfd.readouterr().err
    with pytest.raises(mx.MXNetError, match="server or scheduler"):
        mx.kvstore.kvstore_server.KVStoreServer(store).run()


@pytest.mark.parametrize(
    "library, complaint",
    [
        ("/missing/libmpi.so", "no MPI library could be loaded.*/missing/libmpi.so"),
        ("libm.so.6", "libm.so.6: it lacks MPI_"),
        ("libmpich.so.12", "the launcher started 2 ranks, but the MPI in libmpich.so.12 sees 1"),
    ],
)
def test_a_missing_or_wrong_library_is_an_error(library, complaint):
    if "mpich" in library:
        launcher("mpich")
    environment = {"OMPI_COMM_WORLD_SIZE": "2", "REMX_MPI_LIBRARY": library}
    assert re.search(complaint, run_fresh(rank_checks.print_errors_of_create, environment).stdout)
