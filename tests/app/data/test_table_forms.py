"""Every table format gives the same rows, and titles and totals are not read as examples."""

import csv
import datetime
import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import hornwork
from hornwork import UserError
from hornwork.data.tables import dates, table_files
from hornwork.tasks import ClassifyText, RecommendNext, RecommendSocial, Regress
from tests.app.examples import TINY_TABLE, served
from tests.support import python

HEADER = ["user", "item", "rating", "timestamp"]
ROWS = [
    [7, "a", 1.125, datetime.datetime(2024, 1, 3)],
    [7, "b", 2.0, datetime.datetime(2024, 1, 2)],
]


def write_as(path, rows):
    records = [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        book.active.append(["Notes"])
        sheet = book.create_sheet()
        for row in [["Rating"], [], *rows]:
            sheet.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(records, default=str, indent=1))
    elif path.suffix == ".dat":
        path.write_text("".join("::".join(map(str, row)) + "\n" for row in rows))
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
            if ".jsonl" in path.name:
                file.writelines(json.dumps(x, default=str) + "\n" for x in records)
            else:
                csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("form", ["csv", "csv.gz", "dat", "jsonl.gz", "json", "parquet", "xlsx"])
def test_every_task_reads_every_form(form, tmp_path):
    path = write_as(tmp_path / f"ratings.{form}", [HEADER, *ROWS, ROWS[0]])
    (tmp_path / "README.txt").write_text("About")
    regress = Regress(data=tmp_path, target_column="rating", validation_data=path)
    training, _, metadata = regress.read_training(0)
    assert training.targets.tolist() == [1.125, 2, 1.125]
    assert training.cells["numbers"].tolist()[:2] == [[7, 1704240000], [7, 1704153600]]
    assert list(metadata["columns"]["dates"]) == ["timestamp"]
    assert RecommendNext()._read(str(tmp_path)) == {"7": ["b", "a", "a"]}
    assert RecommendSocial().read_file(path).column("user").tolist() == ["7"] * 3
    task = ClassifyText(text_column="item", label_column="user")
    texts = task.examples_in(task.read_file(path))
    assert texts == [["a", "7"], ["b", "7"], ["a", "7"]]


def test_movielens_has_no_header(save):
    columns = {"user_column": "1", "item_column": "2", "time_column": "4"}
    path = save("ratings.dat", '1::a, "b"::5::20\n1::c::3::10\n')
    assert RecommendNext(**columns)._read(str(path)) == {"1": ["c", 'a, "b"']}


def test_a_workbooks_numbers_do_not_go_by_the_decimal_flag(tmp_path):
    path = write_as(tmp_path / "a.xlsx", [["x", "target"], *([n, 1.125 + n] for n in range(3))])
    training = Regress(data=path, decimal="comma", validation_every=3).read_training(0)[0]
    assert training.targets.tolist() == [1.125, 2.125]


def whole(path):
    return table_files.read_full_table(path, {"": "sales"}, "utf-8", uses_all=True)


@pytest.mark.parametrize("title", ["Sales", "Sales,,", "sales;", "Sales\n\n2024"])
def test_a_title_is_no_header(title, save):
    assert whole(save("a.csv", f"{title}\narea,sales\n1,2\n")).cells.tolist() == [["1", "2"]]


BODY = "name,area,sales\n" + "".join(f"a,{n},{n}.5\n" for n in range(1, 7))


@pytest.mark.parametrize(
    "end", ["Total,21,24", ",21,24.0", "Summe:,,24", "Grand total,21,24\nAverage,3.5,4"]
)
def test_totals_are_left_out(end, save, capsys):
    assert len(whole(save("a.csv", BODY + end))) == 6
    assert "line 8: this looks like a row of totals, and is left out" in capsys.readouterr().err


def test_a_last_row_that_adds_nothing_up_stays(save, capsys):
    assert len(whole(save("a.csv", BODY + "b,21,4"))) == 7
    assert "Warning" not in capsys.readouterr().err
    assert len(whole(save("a.csv", BODY + "Total Recall,7,9"))) == 7
    assert "is kept" in capsys.readouterr().err


def test_many_short_rows_lack_their_last_cells(save, capsys):
    assert whole(save("a.csv", "sales,note\n1\n2,x\n3")).column("note").tolist() == ["", "x", ""]
    assert "first on line 2" in capsys.readouterr().err


def test_bad_rows_are_skipped_and_counted(save, capsys):
    path = save("a.csv", BODY + "b,1\nb,1,2,3\nb,1,\nb,1,many\nc,2,7\n")
    table = Regress(target_column="sales", skip_bad_rows=True).read_file(path)
    assert table.lines.tolist() == [2, 3, 4, 5, 6, 7, 12]
    assert capsys.readouterr().err.count("Skipped 2 bad row(s)") == 2


def seconds(save, cells, order="auto"):
    table = table_files.read_full_table(
        save("a.csv", "\n".join(["x;y", *(f"{x};1" for x in cells)])), {"": "x"}, "utf-8"
    )
    assert dates.are_dates(table.column("x"))
    return dates.read_dates(table, "x", dates.order_of(table, "x", order)).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-02-13T14:30:00Z"],
        ["2024/2/1", "2024-02-13 15:30+01:00"],
        ["01.02.2024", "13.02.2024 14:30"],
        ["2/1/24", "2/13/24 2:30 PM"],
        ["1 Feb 2024", "Tue, 13 Feb 2024 14:30:00 GMT"],
        ["February 1st, 2024", "13-Feb-24 14:30"],
        ["2024年2月1日", "2024年2月13日 14:30"],
    ],
)
def test_dates_as_people_write_them(cells, save):
    first = 19754 * 86400
    assert seconds(save, cells) == [first, first + 12 * 86400 + 14.5 * 3600]


def test_ambiguous_dates_need_an_order(save):
    with pytest.raises(UserError, match=r"line 2: '01/02/1970'.*--date_order"):
        seconds(save, ["01/02/1970"])
    assert seconds(save, ["01/02/1970"], "month_first") == [86400]
    assert seconds(save, ["01/02/1970"], "day_first") == [31 * 86400]
    for bad in ["02/13/1970", "30/02/1970", "14/02/1970 10:00 CST"]:
        with pytest.raises(UserError, match=r"line 3: Cannot parse .* as a day-first date"):
            seconds(save, ["13/02/1970", bad])


def test_a_model_learns_trend_and_weekday_and_keeps_the_order_of_its_dates(save, tmp_path):
    days = [datetime.date(2021, 1, 1) + datetime.timedelta(n) for n in range(200)]
    sales = [n / 2 + 60 * (day.weekday() == 0) for n, day in enumerate(days)]
    rows = [f"{day:%d/%m/%Y},{x}" for day, x in zip(days, sales, strict=True)]
    data, run = save("a.csv", "\n".join(["day,target", *rows])), tmp_path / "run"
    task = Regress(data=data, width=16, depth=1, batch_size=16, repeats=5, **TINY_TABLE)
    assert hornwork.train(task, run)["r2"] > 0.95
    (record,) = hornwork.predict(run, save("new.csv", "day\n01/02/2021\n"))
    assert record["prediction"] == pytest.approx(sales[31], abs=10)
    model = served(run)
    assert model.date_columns().numpy().tolist() == [b"day"]
    assert model.serve(np.float64([[18659 * 86400]])).numpy()[0] == pytest.approx(
        record["prediction"]
    )


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, ["--task=segment"], "does not exist"),
        ("x,y\n1,2", ["--task=regress", "--target_column=z"], "no header with 'z'"),
        ("x,y\n1,2\n3", ["--task=regress", "--target_column=y"], "line 3: fewer cells"),
    ],
)
def test_a_refusal_comes_before_the_framework_is_imported(content, flags, message, tmp_path):
    if content:
        (tmp_path / "a.csv").write_text(content)
    script = (
        "import sys, hornwork.cli as c; print(c.main(), {'keras', 'tensorflow'} & {*sys.modules})"
    )
    result = python("-c", script, "train", f"--data={tmp_path / 'a.csv'}", *flags)
    assert result.stdout == "2 set()\n"
    assert message in result.stderr
