"""URIs, and the ways in which an iterator's files are named."""

import os

import mxnet as mx
import pytest
from data_files import encode, picture, write_images
from oracle import agree

FILES = {
    "part-0.csv": "1,2\n",
    "part-1.csv": "3,4\n",
    "empty.csv": "",
    "wide.csv": "9;1.250;8;2\n",
    "named.csv": "ann,1,x,2\nbob,3,y,4\n",
    "from-1.svm": "1 1:5 2:6\n",
    "from-0.svm": "1 1:5\n1 0:6\n",
    "odd#1?a;b.csv": "5,6\n",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    write_images(tmp_path / "images", [encode(picture(4, 4))] * 2)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def rows(uri):
    if ".svm" in uri:
        batches = mx.io.LibSVMIter(data_libsvm=uri, data_shape=2, batch_size=1)
    elif "rec" in os.path.basename(uri):
        batches = mx.io.ImageRecordIter(path_imgrec=uri, data_shape=(3, 4, 4), batch_size=1)
    else:
        batches = mx.io.CSVIter(data_csv=uri, data_shape=2, batch_size=1)
    return [batch.data[0].asnumpy().ravel().tolist() for batch in batches]


@pytest.mark.parametrize(
    "uri",
    [
        "@/part-1.csv;@/empty.csv;@/part-0.csv;",
        "file://@/part-1.csv",
        "file://localhost@/part-1.csv",
        "@/part-(1|7).*",
        "@/part-1.csv?format=csv#@/cache",
        "@/wide.csv?delimiter=;&label_column=0&weight_column=2",
        "@/named.csv",
        "@/from-1.svm?format=libsvm&indexing_mode=1",
        "@/from-1.svm?indexing_mode=-1",
        "@/images.rec;@/images.rec;",
        "@/im.*rec",
        "@/images.rec?any=thing",
    ],
)
def test_data_uris_are_read_as_in_the_original(folder, uri):
    assert agree(rows, uri.replace("@", str(folder)))


def test_a_pattern_gives_its_files_in_order_and_a_name_may_hold_any_mark(folder):
    assert rows("part-.*") == [[1, 2], [3, 4]]
    assert rows("odd#1?a;b.csv") == rows("odd#1?a;b.csv?format=csv") == [[5, 6]]
    assert rows("images.rec#cache") == rows("images.rec")


def test_where_columns_start_is_settled_once_for_all_rows(folder):
    assert rows("from-0.svm?indexing_mode=-1") == [[0, 5], [6, 0]]


@pytest.mark.parametrize(
    "uri, message",
    [
        ("part-0.csv;./part-2.csv", "part-2.csv: No such file"),
        ("./part.0.csv", "No such file"),
        ("part-0.csv;./test-.*", "no file matches"),
        ("./*.csv", "regular expression"),
        ("part-0.csv?delimeter=,", "the option delimeter"),
        ("part-0.csv?format=libsvm", "must be csv"),
        ("from-0.svm?indexing_mode=1", "line 2: column 0 is outside"),
    ],
)
def test_no_file_or_option_is_passed_over(folder, uri, message):
    with pytest.raises(mx.MXNetError, match=message):
        rows(uri)


def images(**params):
    params = dict(path_imgrec="images.rec", data_shape=(3, 4, 4), batch_size=1) | params
    return mx.io.ImageRecordIter(**params)


def table(**params):
    return mx.io.CSVIter(**dict(data_csv="part-0.csv", data_shape=2, batch_size=1) | params)


def dump_trace(uri):
    try:
        mx.profiler.set_config(filename=uri, continuous_dump=False)
        mx.profiler.dump()
    finally:
        mx.profiler.set_config(filename=os.devnull, continuous_dump=False)


CALLS = {
    "save arrays": lambda uri: mx.nd.save(uri, [mx.nd.ones(1)]),
    "load arrays": mx.nd.load,
    "save a symbol": lambda uri: mx.sym.var("x").save(uri),
    "load a symbol": mx.sym.load,
    "write records": lambda uri: mx.recordio.MXRecordIO(uri, "w"),
    "read records": lambda uri: mx.recordio.MXRecordIO(uri, "r"),
    "imread": mx.image.imread,
    "trace": dump_trace,
    "data_csv": lambda uri: table(data_csv=f"part-0.csv;{uri}"),
    "label_csv": lambda uri: table(label_csv=uri),
    "data_libsvm": lambda uri: mx.io.LibSVMIter(data_libsvm=uri, data_shape=1, batch_size=1),
    "mnist": lambda uri: mx.io.MNISTIter(image=uri, label=uri),
    **{
        key: lambda uri, key=key: images(**{key: uri})
        for key in ["path_imgrec", "path_imgidx", "path_imglist", "mean_img"]
    },
}


@pytest.mark.parametrize("call", CALLS)
def test_a_scheme_is_never_a_local_folder(folder, call):
    (local := folder / "store:/bucket/x").parent.mkdir(parents=True)
    local.write_text("1,2\n")
    with pytest.raises(mx.MXNetError, match="lacks the scheme store://"):
        CALLS[call]("store://bucket/x")
    assert local.read_text() == "1,2\n"


@pytest.mark.parametrize("call", ["save arrays", "save a symbol", "write records", "trace"])
def test_a_file_uri_is_a_local_path(folder, call):
    CALLS[call](f"file://{folder}/made")
    assert (folder / "made").exists()
