"""RecordIO files are the original's, byte for byte."""

import struct

import mxnet as mx
import pytest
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


@pytest.mark.parametrize("mode", "rw")
def test_a_missing_folder_is_named(tmp_path, mode):
    with pytest.raises(mx.MXNetError, match="nowhere/file.rec"):
        mx.recordio.MXRecordIO(str(tmp_path / "nowhere/file.rec"), mode)
