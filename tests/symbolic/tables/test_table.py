import io

import numpy as np
import pandas as pd
import pytest

from memejax.symbolic.tables.cells import TableError
from memejax.symbolic.tables.table import Table

CLEAN = "flow rate,T,y\n1.5,300,-2.25\n0.125,1310,4e-3\n2,20.5,7\n"
NUMBERS = [[1.5, 300, -2.25], [0.125, 1310, 0.004], [2, 20.5, 7]]
SAME = {
    "clean": CLEAN,
    "Windows, with a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "blanks": CLEAN.replace("flow rate", '"flow rate"').replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1310", "1.310"),
    "quoted thousands": CLEAN.replace("1310", '"1,310"'),
    "spaced thousands and a real minus": CLEAN.replace("1310", "1\u202f310").replace("-2", "\u22122"),
    "a title and units": "Run 7, y against T, 2020\n\n" + CLEAN.replace("y\n", "y\nl/s,K,m\n"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,\n"),
    "odd case and spaces": CLEAN.replace("flow rate,T,y", " flow  rate , T , Y ").replace(",3", ", 3"),
    "a commented header": "# " + CLEAN,
    "an index, a column of text and a total": (
        ',flow rate,T,y,note\n0,1.5,300,-2.25,a\n1,0.125,1310,4e-3,"b, c"\n2,2,20.5,7,d\n,3.625,1630.5,4.754,Total\n'
    ),
    "a line break in a name": CLEAN.replace("flow rate", '"flow\nrate"'),
    "a preamble that names the target": "Response,y,kind\nDate,today\nBy,us\n" + CLEAN,
    "statistics": CLEAN.replace("\n", ",a\n") + "1,1,1,Mean\n2,2,2,SD\n3,3,3,Min\n4,4,4,Max\n",
    "an accountant's minus, and wide digits": CLEAN.replace("-2.25", "(2.25)").replace("300", "\uff13\uff10\uff10"),
    "gaps": CLEAN + "?,1,1\n1,,1\n1,1,NA\n1,inf,1\nNA,NA,NA\nSource: us\n",
}


def read(tmp_path, content, target="y", **settings):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(path, [target], **settings).select(target)


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    table = read(tmp_path, content)
    assert table.names == ["flow rate", "T"]
    assert np.column_stack([table.X, table.y]).tolist() == NUMBERS


def test_all_that_is_left_out_is_counted(tmp_path):
    assert read(tmp_path, CLEAN).notes == []
    text, gaps = read(tmp_path, SAME["gaps"]).notes
    assert "1 row of text, from line 10" in text
    assert "5 rows" in gaps
    assert "2 in 'flow rate', 3 in 'T', 2 in 'y'" in gaps
    totals, columns = read(tmp_path, SAME["an index, a column of text and a total"]).notes
    assert "1 row of totals" in totals
    assert "number 1, 'note'" in columns
    assert "too few cells" in read(tmp_path, "a y z\n1 2 3\n4 5\n").notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1.250;3\n2.500;4\n", r"'1\.250' in column 'x' on line 2 .* --decimal"),
        ("x\ty\n1,250\t3\n2,500\t4\n", "--decimal"),
        ("x,y\n1,5,2,5\n", "line 2 has more cells"),
        ("x,y\n" + "1,2\n" * 400 + "1,2,3,4,5\n", "do not fit"),
        ("x,x,y\n1,2,3\n", "columns 1, 2"),
        ("1,2\n3,4\n", "no column 'y'"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,4\n\ny,x\n10,5\n", "line 5 is a second header"),
        ('n,x,y\n"a,1,2\nb,2,3\n"c,3,4\nd,4,5\n', "quote that opens on line 2"),
        ("", "empty"),
        ("x,y\n1,a\n2,b\n", "holds text such as 'a'"),
        ("x,y\na,1\n", "no column of numbers"),
        ("x,y\n1,\n,2\n", "no row is complete"),
        ("µ,y\n1,2\n".encode("cp1252"), "--encoding"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("labels", [("1_1", "1_2"), ("2024_01", "1_0.5"), ("inf", "Infinity"), ("555 1234", "5 4321")])
def test_labels_that_python_could_read_as_numbers_stay_text(tmp_path, labels):
    table = read(tmp_path, "well,x,y\n{},1,2\n{},3,4\n".format(*labels))
    assert table.names == ["x"]
    assert "'well'" in table.notes[0]


def test_options_settle_what_is_unclear(tmp_path):
    assert [read(tmp_path, "x;y\n1.250;3\n", decimal=mark).X.item() for mark in ".,"] == [1.25, 1250]
    assert read(tmp_path, "µ,y\n1,2\n".encode("cp1252"), encoding="cp1252").names == ["µ"]


def test_a_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    frame = pd.read_csv(io.StringIO(CLEAN))
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["text"]}).to_excel(writer, sheet_name="Notes", index=False)
        frame.to_excel(writer, sheet_name="First", index=False, startrow=2, startcol=1)
        frame.rename(columns={"T": "U"}).to_excel(writer, sheet_name="Second", index=False)
    for table in (Table(path, ["T"]), Table(path, ["y"], sheet="second")):
        data = table.select("y")
        assert np.column_stack([data.X, data.y]).tolist() == NUMBERS
    for sheet in (None, "Third"):
        with pytest.raises(TableError, match=r"'First', 'Second' with --sheet"):
            Table(path, ["y"], sheet)
