"""`horovod.mxnet`, as the package provides it."""

import pickle
import sys

import pytest
from conftest import LIBRARY, ROOT
from oracle import assert_same

from kvstore import horovod_ranks
from kvstore.mpi_job import launcher, run_job


def with_the_package(folder):
    sys.path.insert(0, str(ROOT / "bindings/python"))
    import remx  # noqa: F401

    horovod_ranks.main(folder)


@pytest.mark.parametrize("mpi, ranks", [("openmpi", 2), ("mpich", 3)])
def test_a_script_reaches_the_weights_of_one_process(mpi, ranks, tmp_path):
    status, output = run_job(
        launcher(mpi), ranks, with_the_package, str(tmp_path), REMX_LIBRARY=str(LIBRARY)
    )
    assert status == 0, output
    for rank in range(ranks):
        assert_same(
            pickle.loads((tmp_path / str(rank)).read_bytes()), horovod_ranks.in_one_process(), 1e-4
        )
