"""The `dist_async` store."""

import mxnet as mx
import pytest

from kvstore import async_ranks
from kvstore.mpi_job import launcher, run_job


@pytest.mark.parametrize(("mpi", "ranks"), [("openmpi", 3), ("mpich", 2)])
def test_on_several_ranks(mpi, ranks, tmp_path):
    status, output = run_job(launcher(mpi), ranks, async_ranks.check_all, str(tmp_path))
    assert status == 0 and output.count("all hold") == ranks, output


def test_a_world_of_one_needs_an_optimizer_too():
    store = mx.kv.create("DIST_device_async")
    store.init(0, mx.nd.ones(2))
    with pytest.raises(mx.MXNetError, match="needs an optimizer"):
        store.push(0, mx.nd.ones(2))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.25))
    store.push(0, mx.nd.ones(2))
    assert async_ranks.pulled(store, 0).tolist() == [0.75, 0.75]
