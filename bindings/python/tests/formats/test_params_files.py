"""`.params` files: every dense version, damaged files, and the paths that they are saved to."""

import os
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from oracle import agree, assert_same, both_refuse

# In the order of their codes.
DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]
VALUES = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES]


def record(values, version, device=(1, 0)):
    shape = values.shape
    if version == 0:
        head = struct.pack(f"<I{len(shape)}I", len(shape), *shape)
    else:
        head = struct.pack("<I", 0xF993FAC7 + version) + (b"\0" * 4 if version > 1 else b"")
        head += struct.pack(f"<I{len(shape)}q", len(shape), *shape)
    return head + struct.pack("<3i", *device, DTYPES.index(values.dtype.name)) + values.tobytes()


def params_file(records, names=()):
    data = struct.pack("<3Q", 0x112, 0, len(records)) + b"".join(records)
    encoded = [struct.pack("<Q", len(name.encode())) + name.encode() for name in names]
    return data + struct.pack("<Q", len(names)) + b"".join(encoded)


def load_both_ways(data, numpy_mode=False):
    with tempfile.NamedTemporaryFile() as file, mx.np_shape(numpy_mode):
        Path(file.name).write_bytes(data)
        results = [mx.nd.load(file.name), mx.nd.load_frombuffer(data)]
        if isinstance(results[0], dict):
            return [{name: x.asnumpy() for name, x in result.items()} for result in results]
        return [[x.asnumpy() for x in result] for result in results]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("version", range(4))
def test_every_version_loads(version, named):
    names = [f"arg:权重_{dtype}" for dtype in DTYPES] if named else []
    data = params_file([record(values, version) for values in VALUES], names)
    want = dict(zip(names, VALUES, strict=True)) if named else VALUES
    assert_same(agree(load_both_ways, data, version == 3), [want, want], tolerance=0)


def loaded_context(data):
    return [(x, str(x.context)) for x in mx.nd.load_frombuffer(data)]


@pytest.mark.parametrize("device", [(1, 2), (2, 0), (2, 5), (3, 0)], ids=str)
def test_arrays_of_any_device_load(device):
    agree(loaded_context, params_file([record(VALUES[0], v, device) for v in range(3)]))


def saved_bytes(values, numpy_mode=False):
    def convert(array):
        return mx.nd.array(array, dtype=array.dtype)

    with tempfile.NamedTemporaryFile() as file, mx.np_shape(numpy_mode):
        if isinstance(values, dict):
            mx.nd.save(file.name, {name: convert(array) for name, array in values.items()})
        else:
            mx.nd.save(file.name, [convert(array) for array in values])
        return Path(file.name).read_bytes()


@pytest.mark.parametrize("numpy_mode", [False, True])
@pytest.mark.parametrize("values", [[], VALUES, {"b": VALUES[0], "é": VALUES[3], "": VALUES[6]}])
def test_saves_are_identical_and_load_in_both(values, numpy_mode):
    data = agree(saved_bytes, values, numpy_mode)
    assert_same(agree(load_both_ways, data, numpy_mode), [values, values], tolerance=0)


def test_scalars_and_empty_arrays_in_numpy_mode():
    values = [np.array(3, "float32"), np.zeros((0,), "int32"), np.zeros((2, 0, 3), "float64")]
    assert_same(agree(load_both_ways, agree(saved_bytes, values, True), True)[0], values)


@pytest.mark.parametrize("version", range(4))
def test_file_of_the_other_shape_mode_is_refused(version):
    data = params_file([record(VALUES[0], version)])
    assert "np_shape" in both_refuse(load_both_ways, data, version != 3)


def load_with_numpy_mode_everywhere(data):
    mx.util.set_np_shape(2)
    try:
        return [x.asnumpy() for x in mx.nd.load_frombuffer(data)]
    finally:
        mx.util.set_np_shape(0)


def test_every_version_loads_when_numpy_mode_is_global():
    agree(load_with_numpy_mode_everywhere, params_file([record(VALUES[0], v) for v in range(4)]))


def assert_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(mx.MXNetError, match=path.name) as refusal:
        mx.nd.load(str(path))
    assert "memory" not in str(refusal.value), "a length field was taken on trust"
    with pytest.raises(mx.MXNetError):
        mx.nd.load_frombuffer(data)


@pytest.mark.parametrize("version", range(4))
def test_file_cut_at_any_byte_is_refused(version, tmp_path):
    data = params_file([record(values, version) for values in VALUES[:2]], ["a", "bc"])
    with mx.np_shape(version == 3):
        for length in range(len(data)):
            assert_refused(tmp_path / "cut.params", data[:length])


# The offset and format of each field in a version 2 file of one named 2x3 float32 array.
FIELDS = {
    "magic": (0, "Q"),
    "array count": (16, "Q"),
    "version": (24, "I"),
    "storage type": (28, "I"),
    "rank": (32, "I"),
    "first extent": (36, "Q"),
    "second extent": (44, "Q"),
    "device": (52, "I"),
    "dtype": (60, "I"),
    "name count": (88, "Q"),
    "name length": (96, "Q"),
}


@pytest.mark.parametrize("field", FIELDS)
def test_corrupt_field_is_refused(field, tmp_path):
    offset, kind = FIELDS[field]
    for value in [99, 2**31 - 1, 2**32 - 2] + [2**40, 2**62, 2**63, 2**64 - 1] * (kind == "Q"):
        data = bytearray(params_file([record(VALUES[0], 2)], ["a"]))
        struct.pack_into("<" + kind, data, offset, value)
        assert_refused(tmp_path / "corrupt.params", bytes(data))


def test_missing_file_and_folder_are_named(tmp_path):
    for path in tmp_path / "absent" / "x.params", tmp_path:
        with pytest.raises(mx.MXNetError, match=path.name):
            mx.nd.load(str(path))
        with pytest.raises(mx.MXNetError, match=path.name):
            save(path, 1)


def save(path, value, size=4):
    mx.nd.save(str(path), mx.nd.full(size, value))


def value_in(data):
    return mx.nd.load_frombuffer(data)[0][0].asscalar()


@pytest.fixture
def old(tmp_path):
    save(tmp_path / "old.params", 1)
    return tmp_path / "old.params"


@pytest.mark.parametrize("target", ["old.params", "new.params"])
def test_save_follows_symbolic_links(old, target):
    link = old.parent / "links" / "latest"
    link.parent.mkdir()
    link.symlink_to(f"../{target}")
    save(link, 2)
    assert link.is_symlink() and value_in((old.parent / target).read_bytes()) == 2


def test_pipe_carries_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(save, tmp_path / "pipe", 3, 100_000)
        assert mx.nd.load(str(tmp_path / "pipe"))[0].sum().asscalar() == 300_000
        saving.result()


def test_deferred_error_leaves_the_old_file_whole(old):
    with pytest.raises(mx.MXNetError):
        mx.nd.save(str(old), mx.nd.random.normal(0, -1, 4))
    assert value_in(old.read_bytes()) == 1


def test_unicode_path(tmp_path):
    path = tmp_path / "modèle 模型 🙂.params"
    for value in 1, 2:
        save(path, value)
        assert mx.nd.load(str(path))[0][0].asscalar() == value


def through_file_url(folder):
    save(f"file://{folder}/url.params", 5)
    return mx.nd.load(f"file://{folder}/url.params"), os.listdir(folder)


def test_file_url(tmp_path):
    agree(through_file_url, str(tmp_path))
