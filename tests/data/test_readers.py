import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import arff

import mtpjax as mtp

TABLE = "size,kind,a,b\n1.5,red,10,0.25\n,blue,20,1.5\n3.25,red,,2.75\n"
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


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("targets", [["a", "b"], 2])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",red,", ', "red",'),
        TABLE.replace("blue", '"blue"').replace("20", '"+20"').rstrip(),
        TABLE.replace(",", ";").replace(".", ","),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "Plants, spring\n\n" + TABLE.replace("\n", "\n,,,\n"),
        "Plants,,,\n" + TABLE,
        TABLE.replace("b\n", "b\n-,-,-,-\n").replace("1.5,red", "1.5,ｒｅｄ"),
        TABLE.replace(",", " , ").replace(" a ", " A "),
        TABLE.replace("\n,", "\nN/A,").replace(",,", ",?,"),
        "".join(f"{i - 1 if i else ''},{line},\n" for i, line in enumerate(TABLE.splitlines())),
    ],
)
def test_tables_as_people_save_them(saved, text, targets):
    data = mtp.data.read_table(saved(text), targets)
    assert_array_equal(data.x, X)
    assert_array_equal(data.y, Y)
    assert data.feature_names == ("size", "kind=blue", "kind=red")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("3.25", "big"), "line 4, column 'size': 'big' is not a number"),
        (TABLE.replace("20", "20%"), "line 3, column 'a'"),
        (TABLE.replace(",a,", ",c,"), "no columns are named 'a'"),
        (TABLE + "1,red\n", "line 5 has 2 values"),
        ("kind,a,b\nred,1,2\nblue,3,4\nTotal,4,6\n", "line 4 is a summary"),
        (TABLE + TABLE, "line 5 repeats the header"),
        (TABLE.replace("blue", '"bl\nue"').replace("3.25", "big"), "line 5, column 'size'"),
        (TABLE.replace("kind", "size"), "repeats"),
        ("x\ta\tb\n1,234\t1\t2\n", "decimal comma or thousands"),
        ("x,a,b\n01/02/2024,1,2\n03/02/2024,1,2\n", "YYYY-MM-DD"),
        ("", "no table"),
    ],
)
def test_unclear_tables_name_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=message):
        mtp.data.read_table(saved(text), ["a", "b"])


def test_ids_and_dates_do_not_become_indicators(saved):
    rows = "".join(f"P{i},2024-03-{i + 1:02},{i}\n" for i in range(20))
    with pytest.warns(UserWarning, match="plant"):
        data = mtp.data.read_table(saved("plant,day,a\n" + rows), "a")
    assert_array_equal(data.x, 1709251200 + 86400 * np.arange(20)[:, None])


def test_another_encoding_must_be_named(saved):
    path = saved(TABLE.replace("red", "réd"), encoding="cp1252")
    with pytest.raises(ValueError, match="encoding="):
        mtp.data.read_table(path, 2)
    assert_array_equal(mtp.data.read_table(path, 2, encoding="cp1252").x, X)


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
def test_a_malformed_arff_is_reported_by_line(saved, text, message):
    with pytest.raises(ValueError, match=message):
        mtp.data.read_arff(saved(text, "plants.arff"), 2)


def test_public_arff_files_match_scipy(public):
    for name, targets in {"enb": 2, "scpf": 3, "wq": 14}.items():
        path = public / f"regression/{name}.arff"
        data = mtp.data.read_arff(path, targets)
        assert_array_equal(np.c_[data.x, data.y], np.array(arff.loadarff(path)[0].tolist()))
    assert mtp.data.read_arff(public / "regression/sf1.arff", 3).x.shape == (323, 33)
    with pytest.raises(ValueError, match="Pass targets="):
        mtp.data.read_arff(public / "regression/enb.arff")


@pytest.mark.parametrize("family", range(1, 9))
def test_generated_families_resemble_the_published_files(public, key, family):
    for feature in "ABCDE":
        real = mtp.data.read_table(
            public / f"multimodal/Synth_0{family}_{feature}.csv", ["Y1", "Y2"]
        )
        made = mtp.data.multimodal(key, family, feature, rows=5000)
        real, made = np.c_[real.x, real.y], np.c_[made.x, made.y]
        assert (abs(made.mean(0) - real.mean(0)) < 0.3 * real.std(0)).all()
        assert_allclose(made.std(0), real.std(0), rtol=0.2)
        assert_allclose(np.corrcoef(made.T), np.corrcoef(real.T), atol=0.25)
