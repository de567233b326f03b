"""Class cells, durations, merged cells and pandas' files are read as their writers meant them."""

import datetime
import json

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from hornwork import UserError
from hornwork.data.tables import dates, table_files
from hornwork.data.tables.columns import Columns
from hornwork.data.tables.numbers import read_numbers


def read(path, column="x", skips=False):
    return table_files.read_full_table(path, {"": column}, "utf-8", skips=skips)


def column_of(save, *cells, skips=False):
    return read(save("a.tsv", "n\tx\n" + "".join(f"a\t{x}\n" for x in cells)), skips=skips)


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ('{"choices": ["a"]}', "a"),
        ("{'choices': ['a']}", "a"),
        ('["a"]', "a"),
        ("['Top 10 2020']", "Top 10 2020"),
        ("[3]", "3"),
        ("[]", ""),
        ("[other]", "[other]"),
        ("(0, 5]", "(0, 5]"),
        ("-1", "-1"),
    ],
)
def test_a_wrapped_class_is_unwrapped(cell, name, save):
    assert column_of(save, cell).class_column("x").tolist() == [name]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('{"choices": ["a", "b"]}', "2 classes"),
        ("['a' 'b']", "2 classes"),
        ("[0 1 0]", "3 classes"),
        ('[{"start": 0, "end": 4, "label": "PER"}]', "a structure"),
        ('{"good": 1.0}', "a structure"),
        ('["a"', "a structure"),
    ],
)
def test_another_structure_is_a_bad_row(cell, cause, save):
    with pytest.raises(UserError, match=f"line 3: .*{cause}"):
        column_of(save, "a", cell).class_column("x")
    assert column_of(save, "a", cell, skips=True).labeled("x").lines.tolist() == [2]


def test_label_studios_json_export(save):
    def task(text, *choices):
        results = [[{"from_name": "mood", "value": {"choices": [x]}}] for x in choices]
        return {"id": 1, "data": {"text": text}, "annotations": [{"result": x} for x in results]}

    table = read(save("a.json", json.dumps([task("t", "a", "a"), task("u")])), "text")
    assert table.column("text").tolist() == ["t", "u"]
    assert table.class_column("label").tolist() == table.class_column("mood").tolist() == ["a", ""]


def test_a_data_set_card_names_the_classes(save):
    feature = "  - name: x\n    dtype:\n      class_label:\n        names: {'0': no, '1': yes}\n"
    save("README.md", f"---\ndataset_info:\n  features:\n{feature}---\n# Card\n")
    assert column_of(save, 1, 0, -1).class_column("x").tolist() == ["yes", "no", ""]
    with pytest.raises(UserError, match=r"line 2: .* not one of the 2 classes"):
        column_of(save, 2).class_column("x")


@pytest.mark.parametrize(
    "cells",
    [
        ["0 days 04:00:00", "3 days 04:30:00", "-1 days +23:00:00"],
        ["4:00:00", "3 days, 4:30:00", "-1 day, 23:00:00"],
        ["04:00:00", "76:30:00", "-1:00:00"],
        ["04:00:00", "3.04:30:00", "-01:00:00"],
        ["PT4H", "P3DT4H30M", "-PT3600S"],
        ["4 hours", "3d 4h 30m", "-60 min"],
    ],
)
def test_durations_are_seconds(cells, save):
    table = column_of(save, *cells)
    columns = Columns.learn(table, ["x"], [], "auto", "auto")
    assert not columns.dates
    assert columns.read(table, "comma")["numbers"].ravel().tolist() == [14400, 275400, -3600]


@pytest.mark.parametrize("cells", [["5", "5 min"], ["59:30", "1:02:03"]])
def test_an_unclear_unit_of_time_is_refused(cells, save):
    with pytest.raises(UserError, match=r"line 3: .* different unit"):
        read_numbers(column_of(save, *cells), "x", "auto")


def test_a_workbook_fills_merged_cells_but_not_a_merged_title(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    hours = [datetime.timedelta(hours=n) for n in (1, 30, 2)]
    for row in [["x"], ["shop", "x"], ["a", hours[0]], [None, hours[1]], ["#N/A", hours[2]]]:
        sheet.append([None, *row])
    sheet.merge_cells("B1:C1")
    sheet.merge_cells("B3:B4")
    book.save(path := tmp_path / "a.xlsx")
    assert (table := read(path)).column("shop").tolist() == ["a", "a", "#N/A"]
    assert read_numbers(table, "x", "auto").tolist() == [3600, 108000, 7200]
    assert table.lines.tolist() == [3, 4, 5]


def test_parquet_with_nanoseconds_and_lists(tmp_path):
    kinds = {"x": pa.timestamp("ns", "UTC"), "wait": pa.duration("ns"), "at": pa.time64("ns")}
    columns = {name: pa.array([1_500_000_001], kind) for name, kind in kinds.items()}
    parquet.write_table(pa.table({**columns, "tags": [["é"]]}), path := tmp_path / "a.parquet")
    table = read(path)
    assert dates.read_dates(table, "x", "").tolist() == [1.5]
    assert table.cells[0, 1:].tolist() == ["1.5", "00:00:01.500000", '["é"]']
    assert not Columns.learn(table, ["tags"], [], "auto").sources


@pytest.mark.parametrize(
    "document",
    [
        {"x": {"0": 1, "1": 2}, "y": {"0": "a", "1": "b"}},
        {"0": {"x": 1, "y": "a"}, "1": {"x": 2, "y": "b"}},
        {"columns": ["x", "y"], "index": [0, 1], "data": [[1, "a"], [2, "b"]]},
        {"schema": {}, "data": [{"index": 0, "x": 1, "y": "a"}, {"index": 1, "x": 2, "y": "b"}]},
        {"x": [1, 2], "y": ["a", "b"]},
    ],
)
def test_pandas_json_orients(document, save):
    table = read(save("a.json", json.dumps(document, indent=1)))
    assert (table.header, table.cells.tolist()) == (["x", "y"], [["1", "a"], ["2", "b"]])
