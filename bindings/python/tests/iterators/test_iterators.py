"""The nine data iterators."""

import contextlib
import ctypes
import os
import re
import struct

import mxnet as mx
import numpy as np
import pytest
from data_files import encode, picture, write_images
from fresh_process import run_fresh
from mxnet.base import _LIB, check_call
from oracle import agree, assert_same, original, outcome

TABLE = np.arange(33).reshape(11, 3) / 4 - 2
CSV = "".join(",".join(map(str, row)) + "\n" for row in TABLE)
LIBSVM = "".join(f"{i % 3 - 1} {i % 4}:{i}.5 {4 + i % 2}:-1e{i % 3}\n" for i in range(11))
BOXES = [
    [2, 5, *np.tile([i, 0.1, 0.2, 0.6, 0.9], 1 + i % 3), 7, 0.5, 0.5, 0.5, 0.7] for i in range(11)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("данные")
    pictures = [picture(30 + i, 44 - 2 * i, seed=i) for i in range(11)]
    files = [encode(pixels, "jpeg" if i % 2 else "png") for i, pixels in enumerate(pictures)]
    write_images(folder / "images", files)
    write_images(folder / "pairs", files, [[i, -i] for i in range(11)])
    write_images(folder / "boxes", files, BOXES)
    write_images(folder / "alpha", [encode(picture(channels=4, seed=i)) for i in range(11)])
    lines = [f"{100 + i}\t{i / 2}\t{-i}\tphoto {i}.jpg\n" for i in range(11)]
    (folder / "images.lst").write_text("".join(lines))
    mx.nd.save(str(folder / "mean.bin"), [mx.nd.array(picture(16, 20).transpose(2, 0, 1))])
    (folder / "data.csv").write_text(CSV)
    (folder / "labels.csv").write_text("".join(f"{i}\n" for i in range(11)))
    (folder / "data.libsvm").write_text(LIBSVM)
    digits = picture(11, 5, 4).tobytes()
    (folder / "digits").write_bytes(struct.pack(">4I", 0x803, 11, 5, 4) + digits)
    (folder / "classes").write_bytes(struct.pack(">2I", 0x801, 11) + bytes(range(11)))
    return folder


def create(kind, folder, **params):
    """A value that starts with `./` is a file in the folder."""
    for key, value in params.items():
        if isinstance(value, str) and value.startswith("./"):
            params[key] = os.path.join(folder, value)
    return getattr(mx.io, kind)(**{"batch_size": 4, "verbose": False} | params)


def plain(batch):
    arrays = batch.data + batch.label
    return [array.asnumpy() for array in arrays] + [batch.pad] + [array.stype for array in arrays]


def epochs(kind, folder, count=3, **params):
    iterator, result = create(kind, folder, **params), []
    for epoch in range(count):
        # Never last: the original's LibSVMIter may crash if it is freed while it prefetches.
        if epoch:
            iterator.reset()
        result.append([plain(batch) for batch in iterator])
    return result


def column(epoch, which):
    """The data (0) or labels (1) of an epoch, less the padding."""
    return np.concatenate([batch[which][: len(batch[which]) - batch[2]] for batch in epoch])


def descriptions():
    count, creators = ctypes.c_uint(), ctypes.POINTER(ctypes.c_void_p)()
    check_call(_LIB.MXListDataIters(ctypes.byref(count), ctypes.byref(creators)))
    result = {}
    for creator in creators[: count.value]:
        name, about = ctypes.c_char_p(), ctypes.c_char_p()
        names, types, helps = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
        outputs = map(ctypes.byref, (name, about, count, names, types, helps))
        check_call(_LIB.MXDataIterGetIterInfo(ctypes.c_void_p(creator), *outputs))
        result[name.value] = [names[: count.value], types[: count.value]]
    return result


def test_the_parameters_are_the_originals():
    assert len(agree(descriptions)) == 9


IMAGES = dict(path_imgrec="./images.rec", data_shape=(3, 16, 20), preprocess_threads=1)
DETECTION = IMAGES | dict(path_imgrec="./boxes.rec")
NORMALIZED = dict(mean_r=100, mean_g=110.6, mean_b=120, std_r=50, std_g=60, std_b=70, scale=0.5)
CSV_FILES = dict(data_csv="./data.csv", data_shape=3)
LIBSVM_FILES = dict(data_libsvm="./data.libsvm", data_shape=6)
MNIST = dict(image="./digits", label="./classes", shuffle=False, silent=True)

EXACT = [
    *((f"ImageRecord{kind}", IMAGES) for kind in ["Iter_v1", "UInt8Iter", "UInt8Iter_v1"]),
    ("ImageRecordIter_v1", IMAGES | NORMALIZED | dict(mirror=True)),
    ("ImageRecordInt8Iter", IMAGES | NORMALIZED),
    *(
        ("ImageRecordIter", IMAGES | params)
        for params in [
            NORMALIZED | dict(mirror=True, resize=24),
            dict(mean_img="./mean.bin", mirror=True),
            dict(dtype="uint8", mirror=True),
            dict(data_shape=(1, 16, 20)),
            dict(data_shape=(3, 45, 40)),
            dict(data_shape=(4, 40, 54), path_imgrec="./alpha.rec", pad=3, fill_value=9),
            dict(resize=24, inter_method=0),
            dict(min_crop_size=22, max_crop_size=22),
            dict(path_imgrec="./pairs.rec", label_width=2),
            dict(path_imglist="./images.lst", label_width=2),
            dict(num_parts=2, part_index=0),
            dict(num_parts=2, part_index=1),
            dict(num_parts=2, part_index=1, path_imgidx="./images.idx"),
        ]
    ),
    ("ImageDetRecordIter", DETECTION),
    ("ImageDetRecordIter", DETECTION | NORMALIZED | dict(rand_mirror_prob=1, resize=25)),
    ("ImageDetRecordIter", DETECTION | dict(label_pad_width=30, label_pad_value=-7)),
    ("CSVIter", CSV_FILES),
    ("CSVIter", CSV_FILES | dict(data_shape=(3, 1), label_csv="./labels.csv")),
    ("CSVIter", CSV_FILES | dict(label_csv="./data.csv", label_shape=3)),
    ("CSVIter", dict(data_csv="./labels.csv", data_shape=1, dtype="int64")),
    ("LibSVMIter", LIBSVM_FILES),
    ("LibSVMIter", LIBSVM_FILES | dict(label_libsvm="./data.libsvm", label_shape=8)),
    ("LibSVMIter", LIBSVM_FILES | dict(num_parts=2, part_index=1)),
    ("MNISTIter", MNIST),
    ("MNISTIter", MNIST | dict(flat=True, num_parts=2, part_index=1)),
]


@pytest.mark.parametrize("kind, params", EXACT)
def test_batches_are_the_originals(folder, kind, params):
    agree(epochs, kind, str(folder), count=2, **params)


@pytest.mark.parametrize(
    "params",
    [
        *(dict(rotate=30, inter_method=method, fill_value=40) for method in (1, 2, 3, 4)),
        dict(rotate_list="200", data_shape=(3, 30, 24)),
        dict(min_random_scale=0.8, max_random_scale=0.8),
        dict(min_aspect_ratio=1.3, max_aspect_ratio=1.3, max_img_size=28),
        dict(resize=20, inter_method=9),
        dict(resize=60, inter_method=9),
    ],
    ids=str,
)
def test_warps_are_within_a_level_of_the_originals(folder, params):
    agree(epochs, "ImageRecordIter", str(folder), count=1, tolerance=1 / 200, **IMAGES | params)


def moments(kind, folder, **params):
    """Over many epochs: the mean and the spread of the pixels, and of the first box or class."""
    drawn = epochs(kind, folder, count=60, batch_size=11, **params)
    data, labels = (np.stack([epoch[0][which] for epoch in drawn]) for which in (0, 1))
    boxes = labels[..., 7:11] * 255 if labels.ndim == 3 else labels
    return np.array([[part.mean(), part.std(axis=0).mean()] for part in (data, boxes)])


@pytest.mark.parametrize(
    "kind, params",
    [
        *(
            ("ImageRecordIter", IMAGES | params)
            for params in [
                dict(rand_crop=True, rand_mirror=True),
                dict(random_resized_crop=True, min_random_area=0.2, max_aspect_ratio=0.3),
                dict(max_rotate_angle=20, max_shear_ratio=0.2, inter_method=10),
                dict(brightness=0.3, contrast=0.3, saturation=0.3),
                dict(random_h=20, random_s=40, random_l=30),
                dict(pca_noise=0.4),
                dict(max_random_contrast=0.2, max_random_illumination=20),
            ]
        ),
        *(
            ("ImageDetRecordIter", DETECTION | params)
            for params in [
                dict(rand_pad_prob=0.7, max_pad_scale=2, rand_mirror_prob=0.5),
                dict(rand_crop_prob=0.8, min_crop_scales=0.3, min_crop_overlaps=0.3),
                dict(rand_crop_prob=1, num_crop_sampler=2, min_crop_scales=(0.3, 0.8))
                | dict(crop_emit_mode="overlap", max_crop_aspect_ratios=2),
                dict(max_random_hue=20, random_hue_prob=0.5)
                | dict(max_random_contrast=0.4, random_contrast_prob=0.5),
            ]
        ),
    ],
)
def test_random_augmentation_is_as_strong_as_the_originals(folder, kind, params):
    got, want = (run(moments, kind, str(folder), **params) for run in (outcome, original))
    np.testing.assert_allclose(got, want, rtol=0.12, atol=0.01)


def test_a_fitted_image_lies_among_zeros(folder):
    params = DETECTION | dict(resize_mode="fit", data_shape=(3, 22, 22))
    (data, label, *_), (theirs, *_) = (
        run(epochs, "ImageDetRecordIter", str(folder), **params)[0][0]
        for run in (outcome, original)
    )
    assert label[0, :3].tolist() == [3, 15, 22]
    assert_same(data[0, :, :15], theirs[0, :, :15])
    assert not data[0, :, 15:].any()


def test_a_missing_mean_image_is_made(folder, tmp_path):
    path = str(tmp_path / "mean.bin")
    pixels = column(epochs("ImageRecordIter", folder, **IMAGES)[0], 0)
    centred = agree(epochs, "ImageRecordIter", str(folder), count=1, mean_img=path, **IMAGES)
    theirs = mx.nd.load(path)["mean_img"].asnumpy()
    os.remove(path)
    assert_same(epochs("ImageRecordIter", folder, count=1, mean_img=path, **IMAGES), centred)
    assert_same(original(mx.nd.load, path), {"mean_img": theirs})
    assert_same(theirs, pixels.mean(axis=0))


@pytest.mark.parametrize("index", ["", "./images.idx"])
def test_shuffles_cover_the_data_and_follow_the_seed(folder, index):
    def orders(**more):
        params = IMAGES | dict(shuffle=True, path_imgidx=index, round_batch=False) | more
        return [column(epoch, 1).tolist() for epoch in epochs("ImageRecordIter", folder, **params)]

    first, second, _ = orders()
    assert sorted(first) == sorted(second) == list(range(11)) and first != second
    assert orders() == orders(prefetch_buffer=1) != orders(seed=1)
    parts = [orders(num_parts=3, part_index=part)[0] for part in range(3)]
    assert sorted(sum(parts, [])) == list(range(11))


def test_records_span_stretches_and_files(tmp_path):
    files = [encode(picture(200, 200), "bmp")] * 20
    for name, first in ("a", 0), ("b", 20):
        write_images(tmp_path / name, files, range(first, first + 20))
    params = IMAGES | dict(path_imgrec=f"{tmp_path}/a.rec;{tmp_path}/b.rec", count=1)
    in_order, mixed = (
        column(epochs("ImageRecordIter", "", shuffle_chunk_size=size, **params)[0], 1).tolist()
        for size in (0, 1)
    )
    assert in_order == sorted(mixed) == list(range(40)) != mixed


def test_labels_follow_their_rows_in_every_part(folder, tmp_path):
    labels = tmp_path / "labels.libsvm"
    labels.write_text("".join(f"0 1:{i}.5{'0' * 9 * i}\n" for i in range(11)))
    params = LIBSVM_FILES | dict(label_libsvm=str(labels), label_shape=2, num_parts=3)
    for part in range(3):
        epoch = epochs("LibSVMIter", folder, part_index=part, **params)[0]
        assert_same(column(epoch, 0)[:, :4].sum(axis=1), column(epoch, 1)[:, 1])


@pytest.mark.parametrize("count", [1, 2, 5, 9])
@pytest.mark.parametrize("above", ["", "# Clicks of the year\n\nlabel features\n"])
def test_parts_skip_the_heading_and_nothing_else(tmp_path, above, count):
    (tmp_path / "data").write_text(above + "nan 0:1\n1 0:2\n0 0:3\n")
    params = dict(data_libsvm=str(tmp_path / "data"), data_shape=1, batch_size=1, num_parts=count)
    values = []
    for index in range(count):
        # The frontend cannot open a part that has no row.
        with contextlib.suppress(StopIteration):
            part = mx.io.LibSVMIter(part_index=index, **params)
            values += [batch.data[0].asnumpy().item() for batch in part]
    assert values == [1, 2, 3]


@pytest.mark.parametrize("round_batch", [True, False])
def test_a_batch_may_be_larger_than_the_data(folder, round_batch):
    for epoch in epochs("CSVIter", folder, batch_size=25, round_batch=round_batch, **CSV_FILES):
        assert_same(column(epoch, 0), TABLE.astype("float32"))


@pytest.mark.parametrize(
    "kind, params", [("LibSVMIter", LIBSVM_FILES), ("ImageRecordIter", IMAGES)]
)
def test_reset_at_any_moment(folder, kind, params):
    iterator, want = create(kind, folder, **params), epochs(kind, folder, **params)[0]
    for trial in range(100):
        for _ in range(2):
            iterator.reset()
        taken = [plain(batch) for _, batch in zip(range(trial % 5), iterator, strict=False)]
        assert_same(taken, want[: trial % 5])


def fork_free_and_exit(folder):
    iterator = create("ImageRecordIter", folder, **IMAGES | dict(batch_size=1, resize=300))
    child = os.fork()
    assert [batch.label[0].asscalar() for batch in iterator] == list(range(11))
    iterator.reset()
    if child:
        assert os.waitpid(child, 0)[1] == 0
        for _ in range(5):
            create("ImageRecordIter", folder, **IMAGES)
        iterator.next()


@pytest.mark.parametrize("engine", ["ThreadedEngine", "NaiveEngine"])
def test_fork_free_and_exit_while_prefetching(folder, engine):
    run_fresh(fork_free_and_exit, str(folder), MXNET_ENGINE_TYPE=engine)


@pytest.mark.parametrize("where, cause", [(0, "no magic number"), (32, "Invalid image file")])
def test_damage_fails_only_the_batch_that_holds_it(tmp_path, where, cause):
    offset = write_images(tmp_path / "images", [encode(picture())] * 12)[5]
    with open(tmp_path / "images.rec", "r+b") as file:
        file.seek(offset + where)
        file.write(b"oops")
    iterator = create("ImageRecordIter", tmp_path, **IMAGES)
    mx.nd.waitall()
    assert iterator.next().index.tolist() == [100, 101, 102, 103]
    with pytest.raises(mx.MXNetError, match=f"images.rec: the record at offset {offset}.*{cause}"):
        iterator.next()
    assert iterator.next().index.tolist() == [108, 109, 110, 111]


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "no final newline": str.rstrip,
    "comment": lambda text: "# 11 rows\n" + text,
    "header": lambda text: "x1,x2,x3\n" + text,
}
CSV_SAVED_AS = {
    "title and header": lambda text: "Results for 2024,,\n,,\nx1,x2,x3\n" + text,
    "header of two lines": lambda text: '"width\n(mm)","a ""b""","c,d"\n' + text,
    "quoted decimal commas": lambda text: re.sub(r"([-\d]+)\.(\d+)", r'"\1,\2"', text),
    "a column of names": lambda text: re.sub(r"(?m)^(?=.)", "#tag,", text),
    "comments behind": lambda text: text.replace("\n", " # checked\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "  "),
    "padded": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing commas": lambda text: text.replace("\n", ",\n") + ",,,\n",
}
TEXT_FILES = [
    ("CSVIter", CSV_FILES, "data_csv"),
    ("LibSVMIter", LIBSVM_FILES, "data_libsvm"),
    ("ImageRecordIter", IMAGES | dict(path_imglist="./images.lst", label_width=2), "path_imglist"),
    ("ImageRecordIter", IMAGES | dict(path_imgidx="./images.idx"), "path_imgidx"),
]


@pytest.mark.parametrize(
    "kind, params, key, form",
    [(*file, form) for file in TEXT_FILES for form in SAVED_AS]
    + [(*TEXT_FILES[0], form) for form in CSV_SAVED_AS],
)
def test_files_as_users_save_them(folder, tmp_path, kind, params, key, form):
    text = (SAVED_AS | CSV_SAVED_AS)[form]((folder / params[key]).read_text())
    (tmp_path / "saved").write_bytes(text.encode())
    saved = params | {key: str(tmp_path / "saved")}
    assert_same(epochs(kind, folder, **saved), epochs(kind, folder, **params))


def test_lines_span_blocks_and_files(tmp_path):
    table = np.random.RandomState(0).normal(size=(2, 3, 20000))
    for name, rows in zip("ab", table, strict=True):
        np.savetxt(tmp_path / name, rows, delimiter=",")
    epoch = epochs("CSVIter", "", data_csv=str(tmp_path), data_shape=20000, dtype="float64")[0]
    np.testing.assert_array_equal(column(epoch, 0), table.reshape(6, -1))


@pytest.mark.parametrize(
    "kind, text, params, message",
    [
        ("CSV", "1,2,3\r\n\r\n4,,6\r\n", {}, "line 3: column 2: the value is missing"),
        ("CSV", "1,2,3\r,,\r4,5,6\r", {}, "line 2: column 1: the value is missing"),
        ("CSV", "a,b,c\n,,\n4,5,6\n", {}, "line 2: column 1: the value is missing"),
        ("CSV", ",,\n4,5,6\n", {}, "line 1: column 1: the value is missing"),
        ("CSV", "a,b,c\nx,y,z\n1,2,3\n", {}, "line 2: column 1: 'x' is not a number"),
        ("CSV", "1,2,3\n4;5;6\n", {}, "line 2: it has 1 values, but .* needs 3"),
        ("CSV", '1,2,3\n# a,"b\n4,5,6\n', {}, "line 2: .* is not a number"),
        ("CSV", "1,2,3\n#NV,#NV,#NV\n", {}, "line 2: column 1: '#NV' is not a number"),
        ("CSV", "1,,2,3\n1,2,3,4\n", {}, "line 2: column 2: .* more columns than the 3"),
        ("CSV", "1,2,3\nx,y,z\n", {}, "line 2: column 1: 'x' is not a number"),
        ("CSV", "NA,NA,NA\n1,2,3\n", {}, "line 1: column 1: 'NA' is not a number"),
        ("CSV", "#DIV/0!,2,3\n", {}, "line 1: column 1: '#DIV/0!' is not a number"),
        ("CSV", "1,2,3kg\n", {}, "line 1: column 3: '3kg' is not a number"),
        ("CSV", "1,2,3,4\n", {}, "line 1: it has 4 values, but the shape of a row needs 3"),
        ("CSV", "1,234;5;6\n", {}, "line 1: column 1: .* may be for decimals or thousands"),
        ("CSV", "4;5;6\n1.200;5;6\n", {}, "line 2: column 1: .* decimals or thousands"),
        ("CSV", "1.200;5;6\n4,5;5;6\n", {}, "line 1: column 1: the point .* thousands"),
        ("CSV", "0.5;5;6\n4,5;5;6\n", {}, "line 2: column 1: the comma .* thousands"),
        ("CSV", '"1,234",5,6\n', {}, "line 1: column 1: the comma .* thousands"),
        ("CSV", "1,5;1.200;6\n", {}, "line 1: column 2: the point .* thousands"),
        ("CSV", "1,2,3.5\n", dict(dtype="int32"), "'3.5' is not a whole number"),
        ("CSV", "1,2,300\n", dict(dtype="uint8"), "300 is out of the range of uint8"),
        ("CSV", "1\0,\0002\0", {}, "UTF-16"),
        ("CSV", "1,2,3\n" * 12, dict(label_csv="./labels.csv"), "line 12: it has no label"),
        ("CSV", "1,2,3\n" * 10, dict(label_csv="./labels.csv"), "line 11: this label has no row"),
        ("CSV", "", {}, "is empty"),
        ("LibSVM", "1 0:1\n1 3:1\n", {}, "line 2: column 3 is outside a row of 3"),
        ("LibSVM", "cat 0:1\n1 0:2\n", {}, "line 1: the label: 'cat' is not a number"),
        ("LibSVM", "label\ncat\n1 0:2\n", {}, "line 2: the label: 'cat' is not a number"),
        ("LibSVM", "1 0:1\n,,\n1 0:2\n", {}, "line 2: the label: ',,' is not a number"),
        ("LibSVM", "1 1:x\n", {}, "line 1: 'x' is not a number"),
        ("LibSVM", "1 1 2\n", {}, "line 1: '1' is not of the form column:value"),
    ],
)
def test_nothing_is_silently_read_as_zero(folder, tmp_path, kind, text, params, message):
    (tmp_path / "bad").write_bytes(text.encode())
    params = params | {f"data_{kind.lower()}": str(tmp_path / "bad")}
    with pytest.raises(mx.MXNetError, match=message):
        epochs(f"{kind}Iter", folder, data_shape=3, **params)


def rows_of(path, text, width, uri=""):
    path.write_text(text)
    return column(epochs("CSVIter", "", data_csv=f"{path}{uri}", data_shape=width)[0], 0).tolist()


@pytest.mark.parametrize(
    "text, uri, want",
    [
        ("1,250;2\n3;4,5\n", "", [[1.25, 2], [3, 4.5]]),
        ("1.250;2\n3;4.5\n", "", [[1.25, 2], [3, 4.5]]),
        ("1.250;2\n", "?decimal=.", [[1.25, 2]]),
        ("1,250;2\n", "?decimal=,", [[1.25, 2]]),
        ("1.250\t2\n", "", [[1.25, 2]]),
        ("1.250\n2.500\n", "", [[1.25], [2.5]]),
    ],
)
def test_the_decimal_mark_holds_for_the_whole_file(tmp_path, text, uri, want):
    assert rows_of(tmp_path / "data", text, len(want[0]), uri) == want


@pytest.mark.parametrize(
    "text, message", [("1,5\n", "it has 2 values"), ('1\n""\n2\n', "line 2: .* is missing")]
)
def test_one_column_hides_no_mistake(tmp_path, text, message):
    with pytest.raises(mx.MXNetError, match=message):
        rows_of(tmp_path / "data", text, 1)


def test_a_header_may_be_in_any_encoding(tmp_path):
    (tmp_path / "data").write_bytes("年龄,收入\n1,2\n".encode("gbk"))
    (epoch,) = epochs("CSVIter", tmp_path, count=1, data_csv="./data", data_shape=2)
    assert column(epoch, 0).tolist() == [[1, 2]]


def test_a_row_of_empty_fields_fails_alone_and_shifts_no_label(tmp_path):
    (tmp_path / "x").write_text("1,1\n,\n,\n4,4\n")
    (tmp_path / "y").write_text("1\n2\n3\n4\n")
    iterator = create(
        "CSVIter", tmp_path, data_csv="./x", label_csv="./y", data_shape=2, batch_size=1
    )
    assert iterator.next().label[0].asscalar() == 1
    for line in 2, 3:
        with pytest.raises(mx.MXNetError, match=f"line {line}: column 1: the value is missing"):
            iterator.next()
    data, label, *_ = plain(iterator.next())
    assert (data.tolist(), label.tolist()) == ([[4, 4]], [4])


@pytest.mark.parametrize("count, message", [(10, "has no label"), (12, "has no row")])
def test_labels_that_do_not_pair_up_are_refused_before_any_batch(folder, tmp_path, count, message):
    (labels := tmp_path / "labels").write_text("1\n" * count)
    for kind, params in [
        ("CSVIter", CSV_FILES | dict(label_csv=str(labels))),
        ("LibSVMIter", LIBSVM_FILES | dict(label_libsvm=str(labels), label_shape=2, num_parts=3)),
    ]:
        with pytest.raises(mx.MXNetError, match=message):
            create(kind, folder, batch_size=1, **params)
    labels.write_bytes(struct.pack(">2I", 0x801, count) + bytes(count))
    with pytest.raises(mx.MXNetError, match=f"11 images, but {count} labels"):
        create("MNISTIter", folder, **MNIST | dict(label=str(labels)))


@pytest.mark.parametrize("round_batch", [True, False])
def test_a_file_that_is_gone_is_an_error_and_shifts_no_label(tmp_path, round_batch):
    for name, text in dict(a="1\n", b="2\n3\n", y="1\n2\n3\n").items():
        (tmp_path / name).write_text(text)
    params = dict(data_csv=f"{tmp_path}/a;{tmp_path}/b", label_csv="./y", data_shape=1)
    iterator = create("CSVIter", tmp_path, batch_size=2, round_batch=round_batch, **params)
    assert len(list(iterator)) == 2
    (tmp_path / "a").unlink()
    iterator.reset()
    with pytest.raises(mx.MXNetError, match="/a: No such file"):
        iterator.next()
    assert list(iterator) == []


def row_sums(path):
    batch = mx.io.LibSVMIter(data_libsvm=path, data_shape=3, batch_size=1).next()
    return mx.nd.dot(batch.data[0], mx.nd.array([[1], [10], [100]]))


def test_a_repeated_libsvm_column_is_summed(tmp_path):
    (tmp_path / "data").write_text("1 1:1 2:7 1:2 0:5\n")
    assert agree(row_sums, str(tmp_path / "data")) == 735


@pytest.mark.parametrize(
    "kind, params, message",
    [
        ("ImageRecordIter", IMAGES | dict(data_shape=(2, 8, 8)), "1, 3 or 4 channels"),
        ("ImageRecordIter", IMAGES | dict(data_shape=(4, 8, 8)), "Expected 4 channels"),
        ("ImageRecordIter", IMAGES | dict(batch_size=0), "batch_size"),
        ("ImageRecordIter", IMAGES | dict(part_index=1), "num_parts"),
        ("ImageRecordIter", IMAGES | dict(label_width=2), "label_width"),
        ("ImageRecordIter", IMAGES | dict(resize=10**6), "over the limit"),
        ("ImageRecordIter", IMAGES | dict(path_imgrec="./data.csv"), "not RecordIO"),
        ("ImageRecordIter", IMAGES | dict(mean_img="./mean.bin", data_shape=(3, 8, 8)), "shape"),
        ("ImageDetRecordIter", IMAGES, "whole objects"),
        ("ImageDetRecordIter", DETECTION | dict(label_pad_width=8), "label_pad_width"),
        ("MNISTIter", MNIST | dict(image="./classes"), "not an IDX file"),
        ("CSVIter", CSV_FILES | dict(data_csv="./nowhere.csv"), "nowhere.csv"),
    ],
)
def test_bad_parameters(folder, kind, params, message):
    with pytest.raises(mx.MXNetError, match=message):
        create(kind, folder, **params)
