"""Each kind of save is whole or absent, and leaves the file what it was to others."""

import errno
import json
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import pytest
import refusals
from engine.test_faults import capped, disk_full_after, save, size_in
from fresh_process import run_fresh
from profiler.test_profiler import finish, operators, start

MOUNTS = ["no_swap", "no_rename", "no_new_files", "no_writes_in_the_middle", "object_store"]


@pytest.fixture(params=["model.params", "model.json"])
def old(request, tmp_path):
    save(str(path := tmp_path / request.param), 10)
    return path


def names_beside(path):
    return sorted(os.listdir(Path(path).parent))


def test_an_open_handle_sees_each_save(old):
    with old.open("rb", buffering=0) as file:
        for size in 50_000, 20, 30:
            save(str(old), size)
            file.seek(0)
            assert file.read() == old.read_bytes() and size_in(str(old)) == size
    assert names_beside(old) == [old.name]


def test_so_does_one_of_another_process(old):
    with old.open("rb") as file:
        command = ["bash", "-c", f"read go; cat <&{file.fileno()}"]
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        holder = subprocess.Popen(command, pass_fds=[file.fileno()], **pipes)
    save(str(old), 20)
    assert holder.communicate(b"\n")[0] == old.read_bytes()


def test_a_file_with_no_name_is_saved_through_its_descriptor(old):
    with old.open("rb") as file:
        old.unlink()
        mx.nd.save(f"/dev/fd/{file.fileno()}", [mx.nd.ones(7)])
        assert mx.nd.load_frombuffer(file.read())[0].size == 7
    assert names_beside(old) == []


def attributes(path):
    found = path.stat()
    extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return found.st_mode, found.st_uid, found.st_gid, found.st_nlink, extended


def save_on(mount, path, size):
    getattr(refusals, mount, lambda: None)()
    save(path, size)


def no_giving_away(path):
    refusals.refuse("chown", errno.EPERM)
    save(path, 30)


@pytest.mark.parametrize("is_linked", [False, True])
def test_links_owner_mode_and_extended_attributes_are_kept(old, is_linked):
    old.chmod(0o640)
    os.setxattr(old, "user.origin", b"run 7")
    if os.geteuid() == 0:
        os.chown(old, 1234, 5678)
    if is_linked:
        os.link(old, old.with_name("link"))
    before, inode = attributes(old), old.stat().st_ino
    save(str(old), 20)
    assert attributes(old) == before and size_in(str(old)) == 20
    # A rename is safest, so it is used whenever nobody could tell.
    assert (old.stat().st_ino == inode) == is_linked
    run_fresh(no_giving_away, str(old))
    assert attributes(old) == before and size_in(str(old)) == 30


def test_a_new_file_follows_the_umask_and_may_have_a_long_name(tmp_path):
    before = os.umask(0o027)
    try:
        save(str(path := tmp_path / ("é" * 127)), 1)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o640


def fail_and_succeed(mount, old, new):
    getattr(refusals, mount, lambda: None)()
    names = names_beside(old)
    for path in old, new:
        with disk_full_after(4096), pytest.raises(mx.MXNetError, match="cannot save .*too large"):
            save(path, 400_000)
    assert size_in(old) == 10 and names_beside(old) == names
    for size in 50_000, 20:
        for path in old, new:
            save(path, size)
            assert size_in(path) == size


@pytest.mark.parametrize("mount", ["ordinary", *MOUNTS])
def test_a_failure_changes_nothing_and_a_save_works_on_any_mount(old, mount):
    os.link(old, link := old.with_stem("link"))
    run_fresh(fail_and_succeed, mount, str(old), str(old.with_stem("new")))
    assert old.samefile(link) and len(names_beside(old)) == 3


def fail_to_overwrite_a_large_file(path):
    refusals.no_new_files()
    with disk_full_after(4096), pytest.raises(mx.MXNetError, match="too large"):
        save(path, 9000)


def test_the_old_bytes_need_not_fit_again(old):
    save(str(old), 400_000)
    before = old.read_bytes()
    run_fresh(fail_to_overwrite_a_large_file, str(old))
    assert old.read_bytes() == before


def test_a_mount_that_deletes_nothing_is_left_no_copies(old):
    for path in old, old.with_stem("new"):
        run_fresh(save_on, "no_deletion", str(path), 20)
        assert size_in(str(path)) == 20
    assert [path.stat().st_size for path in old.parent.glob(".*")] == [0]


def fail_late(call, old, new):
    writer = mx.recordio.MXRecordIO(os.devnull, "w")
    refusals.refuse(call, errno.EDQUOT)
    for path in old, new:
        with pytest.raises(mx.MXNetError, match="cannot save .*quota"):
            save(path, 20)
    if call == "close":
        with pytest.raises(mx.MXNetError, match="quota"):
            writer.close()
    writer.close()
    os._exit(0)


@pytest.mark.parametrize("call", ["fdatasync", "close"])
def test_an_error_that_comes_only_at_the_end_is_reported(old, call):
    run_fresh(fail_late, call, str(old), str(old.with_stem("new")))
    assert size_in(str(old)) == 10 and names_beside(old) == [old.name]


def die_while_overwriting(mount, path):
    getattr(refusals, mount, lambda: None)()
    # The file is cut to its length when all else has been written.
    refusals.kill_at("ftruncate")
    with capped(resource.RLIMIT_CORE, 0):
        save(path, 20)


def test_death_while_overwriting_leaves_a_whole_save_under_the_name(old):
    os.link(old, link := old.with_stem("link"))
    run_fresh(die_while_overwriting, "ordinary", str(old), status=-signal.SIGSYS)
    assert size_in(str(old)) == 20
    with pytest.raises(mx.MXNetError):
        size_in(str(link))


def test_or_beside_it_where_the_mount_cannot_rename(old):
    run_fresh(die_while_overwriting, "no_rename", str(old), status=-signal.SIGSYS)
    with pytest.raises(mx.MXNetError):
        size_in(str(old))
    (copy,) = old.parent.glob(".remx-*")
    assert size_in(str(copy.rename(old))) == 20


@pytest.mark.parametrize("is_linked", [False, True])
def test_loads_and_saves_at_once_never_mix(tmp_path, is_linked):
    def keep_saving(value):
        arrays = [mx.nd.full(20_000, value)] * 20
        for _ in range(30):
            mx.nd.save(path, arrays)

    mx.nd.save(path := str(tmp_path / "model"), [mx.nd.zeros(1)])
    if is_linked:
        os.link(path, tmp_path / "link")
    with ThreadPoolExecutor(2) as pool:
        savers = [pool.submit(keep_saving, value) for value in (1, 2)]
        while not all(saver.done() for saver in savers):
            values = mx.nd.concat(*mx.nd.load(path), dim=0)
            assert values.min() == values.max()
    assert [saver.result() for saver in savers] == [None, None]
    assert len(names_beside(path)) == 1 + is_linked


def dump_on(mount):
    getattr(refusals, mount, lambda: None)()
    start(trace := Path("trace.json"))
    for _ in range(50):
        mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    with disk_full_after(200), pytest.raises(mx.MXNetError, match="trace"):
        mx.profiler.dump(finished=False)
    assert os.listdir() == []
    mx.profiler.dump(finished=False)
    assert json.loads(trace.read_text())
    mx.nd.sqrt(mx.nd.ones(4)).wait_to_read()
    assert operators(finish(trace))["sqrt"] == 51


@pytest.mark.parametrize("mount", ["ordinary", "object_store"])
def test_a_trace_is_whole_or_absent_too(tmp_path, mount):
    run_fresh(dump_on, mount, cwd=tmp_path)
