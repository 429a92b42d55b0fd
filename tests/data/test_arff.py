import bz2
import gzip
import lzma
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import arff
from scipy.sparse import csr_array

import mtpjax as mtp

X, Y = [[1.5, 0, 1], [np.nan, 1, 0], [3.25, 0, 1]], [[10, 0.25], [20, 1.5], [np.nan, 2.75]]
ARFF = """% a comment
@RELATION 'plants'
@attribute size REAL
@attribute 'the kind' {'dark, blue',red}
@attribute a numeric
@attribute b numeric % another
@data
1.5, red, 10, 0.25
?,'dark, blue',20,1.5
{0 3.25, 1 red, 2 ?, 3 2.75}
"""


def test_arff_with_quotes_comments_and_sparse_rows(saved):
    data = mtp.data.read_arff(saved(ARFF, "plants.arff"), ["a", "B"])
    assert_array_equal(data.x, X)
    assert_array_equal(data.y, Y)
    assert data.feature_names[1] == "the kind=dark, blue"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF[:-9], "line 10: .*closing brace"),
        (ARFF.replace(", 0.25", ""), "line 8: expected 4 values, found 3"),
        (ARFF.replace(" red,", " pink,"), "line 8: 'the kind' is 'pink'"),
        (ARFF.replace("3 2.75", "9 2.75"), "line 10"),
        (ARFF.replace("@data", ""), "line 8 is not"),
        (ARFF[:70], "line 4"),
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_malformed_arff_is_reported_by_line(saved, text, message, sparse):
    with pytest.raises(ValueError, match=message):
        mtp.data.read_arff(saved(text, "plants.arff"), 2, sparse=sparse)


def test_public_arff_files_match_scipy(public):
    for name, targets in {"enb": 2, "scpf": 3, "wq": 14}.items():
        path = public / f"regression/{name}.arff"
        data = mtp.data.read_arff(path, targets)
        assert_array_equal(np.c_[data.x, data.y], np.array(arff.loadarff(path)[0].tolist()))
    assert mtp.data.read_arff(public / "regression/sf1.arff", 3).x.shape == (323, 33)
    with pytest.raises(ValueError, match="Pass targets="):
        mtp.data.read_arff(public / "regression/enb.arff")


@pytest.fixture
def read(saved):
    def read(attributes, rows, *targets, **options):
        header = "".join(f"@attribute {declared}\n" for declared in attributes)
        text = f"@relation r\n{header}@data\n" + "\n".join(rows)
        return mtp.data.read_arff(saved(text, "r.arff"), *targets, **options)

    return read


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file(tmp_path, suffix, packer):
    path, packed = tmp_path / f"plants.arff.{suffix}", packer.compress(ARFF.encode())
    path.write_bytes(packed)
    assert_array_equal(mtp.data.read_arff(path, 2).x, X)
    path.write_bytes(packed[:-20])
    with pytest.raises(ValueError, match="damaged"):
        mtp.data.read_arff(path, 2)


def test_row_weights_and_spaces(read):
    data = read(["x real", "y real"], ["1,2,{3}", "4 5", "{0 6, 1 7}, {0.5}", "8\t9 {2}"], 1)
    assert_array_equal(np.c_[data.x, data.y], [[1, 2], [4, 5], [6, 7], [8, 9]])
    assert_array_equal(data.weight, [3, 1, 0.5, 2])
    assert read(["x real", "y real"], ["1,2"], 1).weight is None


def test_strings_dates_keys_and_dropped_attributes(read):
    attributes = ["k key", "site string", 'at date "dd.MM.yyyy HH:mm"', "note string", "y real"]
    rows = ["7,north,'02.01.1970 00:01',x,1", "8,'south east',?,y,2"]
    data = read(attributes, rows, 1, drop=["note"])
    assert data.feature_names == ("site=north", "site=south east", "at")
    assert_array_equal(data.x, [[1, 0, 86460], [0, 1, np.nan]])


@pytest.mark.parametrize(("declared", "cell"), [("ID numeric", "{}"), ("name string", "p{}")])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_row_id_is_no_feature(read, declared, cell, sparse):
    rows = [f"{cell.format(k)},{k % 3},1" for k in range(20)]
    with pytest.warns(UserWarning, match="only name the rows"):
        assert read([declared, "x real", "y real"], rows, 1, sparse=sparse).feature_names == ("x",)


def test_a_quoted_question_mark_and_escapes(read):
    data = read([r"kind {'?','it\'s','a\\b'}", "y real"], ["'?',1", "?,1", r"'it\'s',1"], 1)
    assert data.feature_names == ("kind=?", "kind=it's", "kind=a\\b")
    assert_array_equal(data.x, [[1, 0, 0], [np.nan] * 3, [0, 1, 0]])


@pytest.mark.parametrize("values", ["{yes,no}", "{no,yes}"])
def test_yes_is_one_in_either_order(read, values):
    data = read(["x real", f"y {values}"], ["1,yes", "2,no", "3,?"], 1)
    assert_array_equal(data.y[:, 0], [1, 0, np.nan])


def test_nested_labels_in_the_xml(read, saved):
    labels = '<label name="a"><label name="b"/></label><label name="c"/>'
    saved(f'<labels xmlns="http://mulan.sourceforge.net/labels">{labels}</labels>', "r.xml")
    data = read(["x real", "b {0,1}", "c {0,1}", "a {0,1}"], ["5,1,0,1"])
    assert data.target_names == data.hierarchy.names == ("b", "c", "a")
    assert [list(above) for above in data.hierarchy.ancestors] == [[2], [], []]


def test_clus_numbers_sparse_attributes_from_one(read):
    attributes = ["u real", "v real", "class hierarchical a,a/b,c"]
    dense, sparse = (
        read(attributes, ["5,0,a/b", "0,6,c"]),
        read(attributes, ["{1 5, 3 a/b}", "{2 6, 3 c}"]),
    )
    assert_array_equal(np.c_[dense.x, dense.y], [[5, 0, 1, 1, 0], [0, 6, 0, 0, 1]])
    assert_array_equal(np.c_[sparse.x.toarray(), sparse.y], np.c_[dense.x, dense.y])


def test_sparse_rows_give_a_sparse_x_with_the_same_numbers(read):
    attributes = [
        "u real",
        "hue {red,blue}",
        "w {0,1}",
        "flip {1,0}",
        "site string",
        "v real",
        "y {0,1}",
    ]
    rows = [
        "{0 2,2 1,4 north}",
        "{} {3}",
        "{1 blue, 3 0, 4 'so uth', 6 1}",
        "{5 7,0 0,5 8}",
        "{1 ?,2 ?,6 ?}",
    ]
    nan = np.nan
    expected = [
        [2, 1, 0, 1, 1, 1, 0, 0],
        [0, 1, 0, 0, 1, nan, nan, 0],
        [0, 0, 1, 0, 0, 0, 1, 0],
        [0, 1, 0, 0, 1, nan, nan, 8],
        [0, nan, nan, nan, 1, nan, nan, 0],
    ]
    data, dense = read(attributes, rows, 1), read(attributes, rows, 1, sparse=False)
    assert isinstance(data.x, csr_array) and isinstance(dense.x, np.ndarray)
    assert data.x.dtype == np.float64 and data.x.nnz == np.count_nonzero(expected)
    assert data.x.indices.dtype == np.int32  # liblinear takes no other
    assert repr(data) == "Dataset(5 rows, 8 features, 1 targets)"
    for x, found in (data.x.toarray(), data), (dense.x, dense):
        assert_array_equal(x, expected)
        assert_array_equal(found.y[:, 0], [0, 0, 1, 0, nan])
        assert_array_equal(found.weight, [1, 3, 1, 1, 1])
        assert found.feature_names == (
            "u",
            "hue=red",
            "hue=blue",
            "w",
            "flip",
            "site=north",
            "site=so uth",
            "v",
        )


def test_a_wide_sparse_file_forms_no_dense_array(read):
    count, levels = 5000, ",".join(f"v{k}" for k in range(2000))
    attributes = [f"user {{{levels}}}", *(f"w{k} real" for k in range(count)), "y {0,1}"]
    rows = [f"{{0 v{k % 2000},{k + 1} 2.5}}" for k in range(count)]
    read(attributes, rows[:1], 1)  # imports take memory too
    tracemalloc.start()
    x = read(attributes, rows, 1).x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7  # the user's indicators alone would take 8e7 bytes
    assert_array_equal(
        x.indices.reshape(-1, 2), np.c_[np.arange(count) % 2000, 2000 + np.arange(count)]
    )
    assert_array_equal(x.data, [1, 2.5] * count)


def test_the_limit_counts_only_the_cells_that_are_filled(read, monkeypatch):
    monkeypatch.setattr("mtpjax.data.arff_syntax.MOST_DENSE_CELLS", 10)
    words, rows = [f"w{k} {{0,1}}" for k in range(4)], ["{0 1}"] * 4
    assert read(words, rows, 1).x.nnz == 4
    for attributes, targets, sparse in [
        (words, 1, False),
        (words, 3, None),
        ([word.replace("0,1", "1,0") for word in words], 1, None),
    ]:
        with pytest.raises(ValueError, match="past the limit"):
            read(attributes, rows, targets, sparse=sparse)
