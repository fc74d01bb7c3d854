"""The system refuses disk, memory or a thread, or kills the process. Nothing is lost."""

import contextlib
import ctypes
import json
import os
import resource
import signal
import time
from pathlib import Path

import mxnet as mx
import pytest
from fresh_process import run_fresh
from isolation import address_space
from mxnet.base import _LIB
from profiler.test_profiler import finish, operators, start


@contextlib.contextmanager
def capped(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def disk_full_after(size):
    return capped(resource.RLIMIT_FSIZE, size)


def memory_full_after(size):
    return capped(resource.RLIMIT_AS, address_space() + size)


def save(path, size):
    if path.endswith(".json"):
        mx.sym.var("x" * size).save(path)
    else:
        mx.nd.save(path, mx.nd.ones(size, dtype="uint8"))


def size_in(path):
    return len(mx.sym.load(path).name) if path.endswith(".json") else mx.nd.load(path)[0].size


@pytest.fixture(params=["old.params", "old.json"])
def old(request, tmp_path):
    save(path := str(tmp_path / request.param), 10)
    return path


def save_to_a_full_disk(path):
    # The first fails only when the buffer is flushed.
    for size in 6000, 400_000:
        with disk_full_after(4096), pytest.raises(mx.MXNetError, match="cannot save .*old"):
            save(path, size)
        assert size_in(path) == 10
    save(path, 6000)


def test_a_full_disk_leaves_the_old_file_whole(old):
    run_fresh(save_to_a_full_disk, old)
    assert size_in(old) == 6000 and len(list(Path(old).parent.iterdir())) == 1


def test_a_device_with_no_space_is_named():
    with pytest.raises(mx.MXNetError, match="/dev/full: No space"):
        save("/dev/full", 10)


def die_while_saving(path):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with capped(resource.RLIMIT_CORE, 0), disk_full_after(100_000):
        save(path, 400_000)


def test_death_in_the_middle_of_a_write_leaves_the_old_file_whole(old):
    run_fresh(die_while_saving, old, status=-signal.SIGXFSZ)
    assert size_in(old) == 10


def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new(old):
    for milliseconds in range(0, 40, 3):
        if (child := os.fork()) == 0:
            try:
                while True:
                    save(old, 1_000_000)
            finally:
                os._exit(2)
        time.sleep(milliseconds / 1000)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        assert size_in(old) in (10, 1_000_000)


def write_records_to_a_full_disk():
    writer = mx.recordio.MXIndexedRecordIO("index", "records", "w")
    writer.write_idx(0, b"before")
    with disk_full_after(100), pytest.raises(mx.MXNetError, match="records"):
        writer.write_idx(1, bytes(1000))
    writer.write_idx(2, b"after")
    writer.close()
    reader = mx.recordio.MXIndexedRecordIO("index", "records", "r")
    assert [reader.read() for _ in range(3)] == [b"before", b"after", None]
    assert reader.read_idx(2) == b"after"


def test_a_record_that_does_not_fit_leaves_no_part_behind(tmp_path):
    run_fresh(write_records_to_a_full_disk, cwd=tmp_path)


def dump_to_a_full_disk():
    start(trace := Path("trace.json"))
    mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    mx.profiler.dump(finished=False)
    before = json.loads(trace.read_text())
    for _ in range(100):
        mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    with disk_full_after(trace.stat().st_size + 100), pytest.raises(mx.MXNetError, match="trace"):
        mx.profiler.dump(finished=False)
    assert json.loads(trace.read_text()) == before
    assert operators(finish(trace))["sqrt"] == 101


def test_a_trace_that_does_not_fit_stays_valid_and_loses_nothing(tmp_path):
    run_fresh(dump_to_a_full_disk, cwd=tmp_path)


def allocate_too_large_an_array():
    kept = mx.nd.ones(1 << 20)
    assert kept.sum() == 1 << 20
    with memory_full_after(200 << 20):
        for make in mx.nd.zeros, lambda size: kept.tile(size >> 20):
            with pytest.raises(mx.MXNetError, match="out of memory"):
                make(1 << 28).wait_to_read()
            assert kept.sum() == 1 << 20


def test_an_array_beyond_the_memory_cap_is_an_error():
    run_fresh(allocate_too_large_an_array)


def transform_too_long_a_line():
    line = mx.nd.ones((1, 4_000_037))
    assert line.max() == 1
    with memory_full_after(200 << 20), pytest.raises(mx.MXNetError, match="out of memory"):
        mx.nd.contrib.fft(line).wait_to_read()


def test_so_are_the_tables_of_a_fourier_transform():
    run_fresh(transform_too_long_a_line)


def allocate_small_objects_until_refused():
    # Python could allocate nothing either, so all that it needs is made first.
    handles, name = (ctypes.c_void_p * 200_000)(), b"x" * 2000
    places = [ctypes.byref(handles, 8 * i) for i in range(len(handles))]
    create, free = _LIB.MXSymbolCreateVariable, _LIB.MXSymbolFree
    with memory_full_after(20 << 20):
        for place in places:
            if create(name, place):
                break
        assert b"out of memory" in _LIB.MXGetLastError()
        assert not any(free(ctypes.c_void_p(handle)) for handle in handles)
        assert (mx.nd.ones(3) + 1).sum() == 6


def test_so_is_a_small_object_and_freeing_makes_room_again():
    run_fresh(allocate_small_objects_until_refused)


def start_a_worker():
    assert (mx.nd.ones(1 << 20) + 1).sum() == 2 << 20


def start_the_periodic_dumper():
    start("trace.json", continuous_dump=True)
    mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    assert operators(finish("trace.json"))["sqrt"] == 1


def start_with_no_room_for_a_stack(name):
    with memory_full_after(200 << 20), pytest.raises(mx.MXNetError, match="cannot start.*thread"):
        globals()[name]()
    globals()[name]()


@pytest.mark.parametrize("work", [start_a_worker, start_the_periodic_dumper])
def test_a_thread_that_cannot_start_is_an_error_and_starts_later(work, tmp_path):
    settings = {"RUST_MIN_STACK": str(1 << 30), "MXNET_ENGINE_TYPE": "", "REMX_CHECK": ""}
    run_fresh(start_with_no_room_for_a_stack, work.__name__, cwd=tmp_path, **settings)
