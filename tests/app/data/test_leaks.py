"""Copies, groups and later times never leak across a split that Hornwork makes."""

import shutil

import numpy as np
import pytest

from hornwork import UserError
from hornwork.tasks import Classify, ClassifyTable, ClassifyText, Regress, Tag
from tests.app.examples import write_classes, write_table


def visits(path, copies=1):
    """40 rows of 10 patients in a shuffled order. Each copy of a row has an id of its own."""
    rows = [
        (f"p{n % 10}", f"{n % 28 + 1}/{n // 28 + 1}/2024", n + 0.5, f"text {n}", n % 2)
        for n in range(40)
    ] * copies
    order = np.random.default_rng(0).permutation(len(rows))
    header = "Row ID", "patient", "day", "x", "text", "label"
    return write_table(path, [header, *((n, *rows[row]) for n, row in enumerate(order))])


def sides(cls, column, seed=0, **flags):
    task = cls(**flags, **({} if cls is ClassifyText else {"target_column": "label"}))
    return [list(x.column(column)) for x in task._reader.training(seed)[:2]]


every_table_task = pytest.mark.parametrize("cls", [Regress, ClassifyTable, ClassifyText])


@every_table_task
@pytest.mark.parametrize("seed", [0, 1])
def test_copies_of_a_row_stay_together(cls, seed, tmp_path):
    data = visits(tmp_path / "a.csv", copies=3)
    training, validation = sides(cls, "x", seed, data=data, validation_split=0.2)
    assert (len(training), len(validation)) == (96, 24)
    assert set(training).isdisjoint(validation)


def test_copies_stay_together_in_a_split_by_position(tmp_path):
    training, validation = sides(
        Regress, "x", data=visits(tmp_path / "a.csv", 3), validation_every=4
    )
    assert validation
    assert set(training).isdisjoint(validation)


def test_the_rows_of_a_survey_are_separate_observations(tmp_path):
    data = write_table(tmp_path / "a.csv", [("x", "label"), *[("a", 0), ("b", 1)] * 50])
    assert sorted(sides(ClassifyTable, "x", data=data)[1]) == ["a"] * 10 + ["b"] * 10


@every_table_task
def test_a_group_stays_together(cls, tmp_path):
    flags = {"data": visits(tmp_path / "a.csv"), "validation_split": 0.2}
    training, validation = sides(cls, "patient", group_column="Patient", **flags)
    assert len(set(validation)) == 2
    assert set(training).isdisjoint(validation)
    target = {} if cls is ClassifyText else {"target_column": "label"}
    with pytest.raises(UserError, match="no column 'patent'"):
        cls(group_column="patent", **flags, **target).read_training(0)


def test_the_group_is_no_feature_and_the_time_can_extrapolate(tmp_path):
    flags = {"data": visits(tmp_path / "a.csv"), "target_column": "label"}
    columns = Regress(group_column="patient", time_column="x", **flags).read_training(0)[2][
        "columns"
    ]
    assert "patient" not in columns["categories"]
    assert "x" in columns["numbers"].keys() - columns["quantiles"].keys()


@every_table_task
@pytest.mark.parametrize("column", ["day", "x"])
def test_the_latest_rows_validate(cls, column, tmp_path):
    flags = {"data": visits(tmp_path / "a.csv", 2), "validation_split": 0.2, "time_column": column}
    assert sorted(map(float, sides(cls, "x", **flags)[1])) == sorted([*np.arange(32.5, 40)] * 2)


def test_the_users_own_split_says_what_it_shares(tmp_path, capsys):
    lines = visits(tmp_path / "train.csv").read_text().splitlines()
    (tmp_path / "val.csv").write_text("\n".join([*lines[:3], "99,p1,1/1/2025,7,new,1"]))
    Regress(data=tmp_path, target_column="label", group_column="patient").read_training(0)
    said = capsys.readouterr().err
    assert "2 of 3 validation examples are identical to a training example" in said
    assert "3 of 3 validation examples are in the group of a training example" in said


def test_copies_of_a_sentence_stay_together(save):
    text = "".join(f"{word}{n} O\nRome B-x\n\n" for word in ("to", "TO") for n in range(10))
    _, validation, _ = Tag(data=save("a.conll", text), validation_split=0.2).read_training(0)
    assert len(validation) == 4
    assert len({x.words[0].lower() for x in validation}) == 2


def test_copies_of_an_image_stay_together_and_are_counted_in_ones_own_split(tmp_path, capsys):
    root = write_classes(tmp_path / "train", 5)
    for file in list(root.glob("*/*")):
        shutil.copy(file, file.with_stem(f"copy of {file.stem}"))
    training, validation, _ = Classify(data=root).read_training(0)
    contents = [{x.open().read() for x in part.entries} for part in (training, validation)]
    assert (len(validation), len(contents[1])) == (6, 3)
    assert contents[0].isdisjoint(contents[1])
    shutil.copytree(write_classes(tmp_path / "other", 1), tmp_path / "val")
    Classify(data=tmp_path).read_training(0)
    assert "1 of 3 validation examples are identical" in capsys.readouterr().err


def test_a_label_tables_groups_stay_together(tmp_path):
    files = sorted(write_classes(tmp_path / "made", 10).glob("*/*"))
    (tmp_path / "data").mkdir()
    rows = [(f"{n}.png", file.parent.name, f"p{n // 2}") for n, file in enumerate(files)]
    for (name, *_), file in zip(rows, files, strict=True):
        file.rename(tmp_path / "data" / name)
    write_table(tmp_path / "data/labels.csv", [("file", "kind", "patient"), *rows])
    _, validation, _ = Classify(data=tmp_path / "data", group_column="patient").read_training(0)
    patients = [int(key.removesuffix(".png")) // 2 for key in validation.keys]
    assert (len(patients), len(set(patients))) == (6, 3)
    with pytest.raises(UserError, match="needs a table of labels"):
        Classify(data=write_classes(tmp_path / "folders", 3), group_column="p").read_training(0)


def test_one_repeated_example_validates_only_with_a_warning(save, capsys):
    _, validation, _ = Tag(data=save("a.conll", "to O\nRome B-x\n\n" * 10)).read_training(0)
    assert len(validation) == 1
    assert "repeats one or two examples" in capsys.readouterr().err


def test_a_run_keeps_its_held_out_files_when_their_table_declares_splits(tmp_path):
    files = sorted(write_classes(tmp_path / "made", 4).glob("*/*"))
    (data := tmp_path / "data").mkdir()
    for n, file in enumerate(files):
        file.rename(data / f"p{n}.png")
    rows = [f"p{n}.png,{x.parent.name},{'val' if n % 2 else 'train'}" for n, x in enumerate(files)]
    (data / "labels.csv").write_text("\n".join(["file,label,subset", *rows]))
    task, stored = Classify(data=str(data)), {"held_out": ["p0.png", "p1.png"]}
    training, validation, metadata = task.read_training(0, stored)
    assert (len(training), validation.keys) == (len(files) - 2, stored["held_out"])
    assert task.read_validation("", metadata).keys == stored["held_out"]
