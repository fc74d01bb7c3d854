"""RecordIO files are the original's, byte for byte."""

import os
import struct
import threading

import mxnet as mx
import pytest
from fresh_process import run_fresh
from oracle import agree, original

MAGIC = struct.pack("<I", 0xCED7230A)
RECORDS = [
    b"",
    b"a",
    b"four",
    MAGIC,
    MAGIC * 3,
    b"head" + MAGIC + b"body" + MAGIC + b"end",
    b"x" + MAGIC + b"unaligned",
    bytes(range(256)) * 99 + b"long",
]


def write(path):
    writer = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "w")
    for key, record in enumerate(RECORDS):
        writer.write_idx(key, record)
    offsets = list(writer.idx.values())
    writer.close()
    return offsets


def read(path):
    in_order = list(iter(mx.recordio.MXRecordIO(path, "r").read, None))
    reader = mx.recordio.MXIndexedRecordIO(path + ".idx", path, "r")
    return [in_order, [reader.read_idx(key) for key in reversed(reader.keys)]]


def test_each_library_reads_what_the_other_wrote(tmp_path):
    ours, theirs = tmp_path / "данные 数据.rec", tmp_path / "theirs.rec"
    assert write(str(ours)) == original(write, str(theirs))
    assert ours.read_bytes() == theirs.read_bytes()
    for path in ours, theirs:
        assert agree(read, str(path)) == [RECORDS, RECORDS[::-1]]


def test_a_reader_sees_records_that_are_added_later(tmp_path):
    path = str(tmp_path / "growing.rec")
    writer, reader = mx.recordio.MXRecordIO(path, "w"), mx.recordio.MXRecordIO(path, "r")
    for record in RECORDS:
        assert reader.read() is None
        writer.write(record)
        assert reader.read() == record


@pytest.mark.parametrize(
    "damaged, cause",
    [
        (b"not a record", "no magic number"),
        (MAGIC[:3], "the file ends inside it"),
        (MAGIC + struct.pack("<I", 2**29 - 1) + b"data", "it claims 536870911 bytes"),
        (MAGIC + struct.pack("<I", 3 << 29), "out of order"),
        (MAGIC + struct.pack("<I", 1 << 29), "the file ends inside it"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, damaged, cause):
    path = tmp_path / "damaged.rec"
    path.write_bytes(MAGIC + struct.pack("<I", 4) + b"good" + damaged)
    reader = mx.recordio.MXRecordIO(str(path), "r")
    assert reader.read() == b"good"
    with pytest.raises(mx.MXNetError, match=f"damaged.rec: the record at offset 12: .*{cause}"):
        reader.read()


def through_a_pipe(path, data):
    """A reader of a pipe that a thread feeds."""
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[data], daemon=True).start()
    return mx.recordio.MXRecordIO(str(path), "r")


def test_a_pipe_is_read_to_its_end(tmp_path):
    write(str(tmp_path / "file"))
    reader = through_a_pipe(tmp_path / "pipe", (tmp_path / "file").read_bytes() * 9)
    assert list(iter(reader.read, None)) == RECORDS * 9


@pytest.mark.parametrize("len_left", [3, 10])
def test_a_pipe_that_ends_inside_a_record_is_an_error(tmp_path, len_left):
    record = MAGIC + struct.pack("<I", 4) + b"good"
    reader = through_a_pipe(tmp_path / "pipe", record + record[:len_left])
    assert reader.read() == b"good"
    with pytest.raises(mx.MXNetError, match="pipe: the record at offset 12: .* ends inside it"):
        reader.read()


def fork_a_feeder_while_a_thread_waits():
    os.mkfifo("pipe")
    ends, records = os.open("pipe", os.O_RDWR), []
    reader = mx.recordio.MXRecordIO("pipe", "r")
    (thread := threading.Thread(target=lambda: records.append(reader.read()))).start()
    thread.join(0.2)
    if os.fork() == 0:
        os._exit(os.write(ends, MAGIC + struct.pack("<I", 4) + b"late"))
    thread.join()
    assert records == [b"late"]


def test_waiting_for_a_pipe_does_not_hold_up_a_fork(tmp_path):
    run_fresh(fork_a_feeder_while_a_thread_waits, cwd=tmp_path, timeout=60)


@pytest.mark.parametrize("mode", "rw")
def test_a_missing_folder_is_named(tmp_path, mode):
    with pytest.raises(mx.MXNetError, match="nowhere/file.rec"):
        mx.recordio.MXRecordIO(str(tmp_path / "nowhere/file.rec"), mode)
