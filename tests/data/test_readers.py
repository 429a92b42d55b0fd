import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtpjax as mtp

TABLE = "size,kind,a,b\n1.5,red,10,0.25\n,blue,20,1.5\n3.25,red,,2.75\n"
X, Y = [[1.5, 0, 1], [np.nan, 1, 0], [3.25, 0, 1]], [[10, 0.25], [20, 1.5], [np.nan, 2.75]]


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
        (TABLE.replace("3.25,red", "3.25,Red"), r"\['Red', 'red'\].*letter case"),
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


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%d %B %Y",
        '"%b %d, %Y"',
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_with_one_reading_are_read(saved, spelling):
    days = [datetime.datetime(*day, tzinfo=datetime.UTC) for day in [(2024, 3, 4), (1999, 12, 25)]]
    rows = "".join(f"{day.strftime(spelling)},1\n" for day in days)
    data = mtp.data.read_table(saved(f"day,a\n{rows},2\n"), "a")
    assert_array_equal(data.x[:, 0], [*(day.timestamp() for day in days), np.nan])


def test_an_order_settles_ambiguous_dates(saved):
    path = saved("day,a\n01/02/1970,1\n01/03/1970,2\n")
    assert_array_equal(mtp.data.read_table(path, "a", dates="dmy").x[:, 0] / 86400, [31, 59])
    assert_array_equal(mtp.data.read_table(path, "a", dates="mdy").x[:, 0] / 86400, [1, 2])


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


def test_a_second_file_is_matched_by_its_columns_and_categories(tmp_path):
    (tmp_path / "a.csv").write_text("soil,rain,y\n" + "clay,1,1\nsand,1,11\nsand,2,12\n" * 10)
    (tmp_path / "b.csv").write_text("rain,soil,y\n3,sand,0\n1,silt,0\n2,till,0\n")
    first, second = (mtp.data.read_table(tmp_path / name, ["y"]) for name in ("a.csv", "b.csv"))
    mtp.save(tmp_path / "m", mtp.fit(mtp.Ridge(1e-4), first.x[:24], first.y[:24]))
    found = mtp.predict(mtp.load(tmp_path / "m"), second.x[[0, 1]])
    np.testing.assert_allclose(found, [[13], [6]], atol=1e-2)


def test_new_rows_need_no_targets_and_may_be_a_frame(tmp_path):
    (tmp_path / "a.csv").write_text("soil,rain,y\n" + "clay,1,1\nsand,1,11\nsand,2,12\n" * 8)
    (tmp_path / "b.csv").write_text("rain;soil\n3,5;sand\n1;clay\n")
    old, new = (
        mtp.data.read_table(tmp_path / "a.csv", ["y"]),
        mtp.data.read_table(tmp_path / "b.csv"),
    )
    frame = pd.read_csv(tmp_path / "a.csv")[["soil", "rain"]]
    for x in old.x, frame:
        model = mtp.fit(mtp.Ridge(1e-4), x, old.y)
        for rows in new.x, pd.DataFrame({"rain": [3.5, 1], "soil": ["sand", "clay"]}):
            np.testing.assert_allclose(mtp.predict(model, rows), [[13.5], [1]], atol=1e-2)
