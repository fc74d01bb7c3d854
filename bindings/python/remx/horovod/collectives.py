"""Horovod's collectives, as sums in a `dist_sync` store. All ranks must call them in one order."""

from __future__ import annotations

import math
import pickle
import socket
from collections.abc import Hashable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

__all__ = [
    *["init", "is_initialized", "shutdown", "rank", "size", "local_rank", "local_size"],
    *["cross_rank", "cross_size", "Average", "Sum", "allreduce", "allreduce_"],
    *["grouped_allreduce", "grouped_allreduce_", "allgather", "grouped_allgather"],
    *["allgather_object", "broadcast", "broadcast_", "broadcast_object"],
]

Average, Sum = "Average", "Sum"


class _Job:
    def __init__(self) -> None:
        self.store = mx.kv.create("dist_sync")
        self.keys: dict[Hashable, int] = {}
        self.hosts: list[str] = []


_job: _Job | None = None


def _joined() -> _Job:
    if _job is None:
        raise ValueError("Horovod has not been initialized: call hvd.init() first")
    return _job


def init(comm: Any = None) -> None:
    global _job
    if comm is not None:
        raise NotImplementedError("remx's Horovod has one group of all ranks: leave out comm")
    if _job is None:
        _job = _Job()
        _job.hosts = allgather_object(socket.gethostname())


def is_initialized() -> bool:
    return _job is not None


def shutdown() -> None:
    global _job
    mx.nd.waitall()
    _job = None


def rank() -> int:
    return int(_joined().store.rank)


def size() -> int:
    return int(_joined().store.num_workers)


def local_rank() -> int:
    return _joined().hosts[: rank()].count(_joined().hosts[rank()])


def local_size() -> int:
    return _joined().hosts.count(_joined().hosts[rank()])


def _hosts_with_this_local_rank() -> list[str]:
    hosts = _joined().hosts
    return [host for host in dict.fromkeys(hosts) if hosts.count(host) > local_rank()]


def cross_rank() -> int:
    return _hosts_with_this_local_rank().index(_joined().hosts[rank()])


def cross_size() -> int:
    return len(_hosts_with_this_local_rank())


def sum_in_place(array: Any, purpose: Hashable, priority: int = 0) -> None:
    """The store keeps a copy for each purpose, shape and dtype, so there must be few of those."""
    job, array = _joined(), array.as_nd_ndarray()
    if array.stype != "default":
        raise ValueError(f"Horovod sums only dense arrays, and this is {array.stype}")
    identity = purpose, array.shape, np.dtype(array.dtype)
    if identity not in job.keys:
        key = len(job.keys)
        job.store.init(key, array)
        job.keys[identity] = key
    job.store.pushpull(job.keys[identity], array, priority=priority)


def _summed(tensor: Any, shape: Sequence[int], start: int = 0, gives: bool = True) -> Any:
    """The sum over the ranks of an array of `shape` that holds `tensor` from element `start` on."""
    count, like = math.prod(shape), {"ctx": tensor.context, "dtype": tensor.dtype}
    with mx.autograd.pause(), mx.np_shape(True):
        # Adding a negative zero changes no bit. Powers of two keep the store's keys few.
        flat = mx.nd.full(1 << count.bit_length(), -0.0, **like)
        if gives and tensor.size:
            tensor.as_nd_ndarray().reshape(-1).copyto(flat[start : start + tensor.size])
        sum_in_place(flat, "flat")
        result = mx.nd.empty(tuple(shape), **like)
        if count:
            flat[:count].copyto(result.reshape(-1))
    return result.as_np_ndarray() if isinstance(tensor, mx.np.ndarray) else result


def _stored_in(tensor: Any, value: Any) -> Any:
    with mx.autograd.pause():
        value.copyto(tensor)
    return tensor


def _agree_on(what: str, own: Any) -> None:
    found = allgather_object(own)
    if any(other != own for other in found):
        raise mx.MXNetError(f"the ranks disagree on {what}: {found}")


def allreduce(
    tensor: Any,
    average: bool | None = None,
    name: str | None = None,
    priority: int = 0,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: str | None = None,
) -> Any:
    if op not in (None, Average, Sum) or op is not None and average is not None:
        raise ValueError("give either average, or hvd.Average or hvd.Sum as op")
    divisor = 1 if op == Sum or average is not None and not average else size()
    _agree_on("the array to reduce", (tensor.shape, np.dtype(tensor.dtype).name))
    with mx.autograd.pause():
        total = _summed(_scaled(tensor, prescale_factor, 1), tensor.shape)
        return _scaled(total, postscale_factor, divisor)


def _scaled(tensor: Any, factor: float, divisor: int) -> Any:
    # A scalar would take the dtype of an integer array.
    is_integer = np.dtype(tensor.dtype).kind != "f"
    if factor == divisor:
        return tensor
    return ((tensor.astype("float64") if is_integer else tensor) * factor / divisor).astype(
        tensor.dtype, copy=False
    )


def allreduce_(tensor: Any, *args: Any, **options: Any) -> Any:
    return _stored_in(tensor, allreduce(tensor, *args, **options))


def grouped_allreduce(tensors: Sequence[Any], *args: Any, **options: Any) -> list[Any]:
    return [allreduce(tensor, *args, **options) for tensor in tensors]


def grouped_allreduce_(tensors: Sequence[Any], *args: Any, **options: Any) -> list[Any]:
    return [allreduce_(tensor, *args, **options) for tensor in tensors]


def _joined_rows(tensor: Any, counts: Sequence[int]) -> Any:
    rest = tensor.shape[1:]
    return _summed(tensor, (sum(counts), *rest), sum(counts[: rank()]) * math.prod(rest))


def allgather(tensor: Any, name: str | None = None, priority: int = 0) -> Any:
    _agree_on("the rows to gather", (tensor.shape[1:], np.dtype(tensor.dtype).name))
    return _joined_rows(tensor, allgather_object(tensor.shape[0]))


def grouped_allgather(
    tensors: Sequence[Any], name: str | None = None, priority: int = 0
) -> list[Any]:
    return [allgather(tensor) for tensor in tensors]


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    own = np.frombuffer(pickle.dumps(obj), "uint8")
    length = mx.nd.array([len(own)], mx.cpu(), "int64")
    lengths = _joined_rows(length, [1] * size()).asnumpy().tolist()
    everything = _joined_rows(mx.nd.array(own, mx.cpu(), "uint8"), lengths).asnumpy()
    return [pickle.loads(part.tobytes()) for part in np.split(everything, np.cumsum(lengths)[:-1])]


def _check_root(root_rank: int) -> None:
    if root_rank not in range(size()):
        raise ValueError(f"root_rank must be from 0 to {size() - 1}, not {root_rank}")


def broadcast(tensor: Any, root_rank: int, name: str | None = None, priority: int = 0) -> Any:
    _check_root(root_rank)
    _agree_on("the broadcast", (tensor.shape, np.dtype(tensor.dtype).name, root_rank))
    return _summed(tensor, tensor.shape, gives=rank() == root_rank)


def broadcast_(tensor: Any, root_rank: int, name: str | None = None, priority: int = 0) -> Any:
    return _stored_in(tensor, broadcast(tensor, root_rank))


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    _check_root(root_rank)
    return allgather_object(obj if rank() == root_rank else None)[root_rank]
