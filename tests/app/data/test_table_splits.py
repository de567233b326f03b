"""Splits in several files, in a column, and without labels."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from hornwork import UserError
from hornwork.data.text import text_files
from hornwork.tasks import ClassifyTable, ClassifyText, Regress


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def training_files(folder):
    first = text_files.find_splits(folder, [".csv", ".json"]).training
    return [x.relative_to(folder).as_posix() for x in text_files.shards_of(first, folder)]


@pytest.mark.parametrize(
    ("names", "others"),
    [
        ([f"train_{n}.csv" for n in range(1, 12)], ["val_1.csv"]),
        (["train1.csv", "train2.csv"], []),
        (["data/train-00000-of-00002-1a.csv", "data/train-00001-of-00002-2b.csv"], ["README.md"]),
        (["data/train/a.csv", "data/train/b.csv"], ["data/test/a.csv", "dataset_infos.json"]),
        (["plain_text/train-00000-of-00001.csv"], ["run/run.json"]),
        (["part-00000-0a1b2c3d-c000.csv", "part-00001-0a1b2c3d-c000.csv"], []),
        (["sales.csv"], ["test/other.csv"]),
    ],
)
def test_a_split_is_found_whole(names, others, tmp_path):
    touch(tmp_path, names + others)
    assert training_files(tmp_path) == names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train-00000-of-00002.csv"], "train-00001-of-00002.csv is missing"),
        (["train_1.csv", "train_3.csv"], "the number 2"),
        (["train_100.csv", "train_1000.csv"], "pass one file directly"),
        (["train_v1.csv", "train_v2.csv"], "has both"),
        (["en/train.csv", "de/train.csv"], "Give one as --data"),
    ],
)
def test_an_incomplete_or_unclear_split_is_refused(names, message, tmp_path):
    touch(tmp_path, names)
    with pytest.raises(UserError, match=message):
        training_files(tmp_path)


def test_joined_files_keep_their_columns_and_lines(save, tmp_path):
    save("train_1.csv", "x,a,target\n1,0,10\n2,0,20\n")
    save("train_2.csv", "Target,x,a\n30,3,0\n")
    save("val.csv", "x,a,target\n4,0,40\n")
    training = Regress(data=tmp_path).read_training(0)[0]
    assert training.targets.tolist() == [10, 20, 30]
    assert training.cells["numbers"][:, 0].tolist() == [1, 2, 3]
    save("train_2.csv", "target,x,a\n30,3 kg,0\n")
    with pytest.raises(UserError, match=r"train_2\.csv, line 2: '3 kg'"):
        Regress(data=tmp_path).read_training(0)
    save("train_2.csv", "target,y,a\n30,3,0\n")
    with pytest.raises(UserError, match="must have the same columns"):
        Regress(data=tmp_path).read_training(0)


@pytest.mark.parametrize("task_type", [Regress, ClassifyTable])
@pytest.mark.parametrize(
    ("rest", "scored"),
    [("7,1,dev\n8,0,test\n", [7]), ("7,1,valid\n8,,test\n", [7]), ("8,0,Test\n", [8])],
)
def test_a_column_gives_the_splits(task_type, rest, scored, save):
    task = task_type(data=save("a.csv", "x,target,subset\n1,0,train\n2,1,Training\n" + rest))
    training, validation, metadata = task.read_training(0)
    assert training.cells["numbers"].ravel().tolist() == [1, 2]
    assert training.columns.sources == ["x"]
    for rows in (validation, task.read_validation("", metadata)):
        assert rows.cells["numbers"].ravel().tolist() == scored


def test_a_row_in_no_split_is_a_bad_row(save):
    path = save("a.csv", "text,label,split\na,x,train\nb,y,val\nc,x,spare\n")
    with pytest.raises(UserError, match="line 4: 'spare' in 'split' is not train"):
        ClassifyText().read_file(path)


def test_hugging_face_names_and_a_test_split_without_labels(tmp_path, capsys):
    info = {"info": {"features": {"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}}}
    for name, ids in {"train": [0, 1] * 5 + [-1], "test": [-1, -1]}.items():
        columns = {"text": [f"{name} {n}" for n in range(len(ids))], "label": ids}
        table = pa.table(columns, metadata={"huggingface": json.dumps(info)})
        parquet.write_table(table, tmp_path / f"{name}.parquet")
    reader = ClassifyText(data=tmp_path)._reader
    training, validation, metadata = reader.training(0)
    assert (len(training), sorted(validation.class_column("label"))) == (8, ["bad", "good"])
    assert "Not validating on the test split" in capsys.readouterr().err
    assert reader.validation("", metadata).lines.tolist() == validation.lines.tolist()
    with pytest.raises(UserError, match="has no labels"):
        reader.validation(str(tmp_path / "test.parquet"), metadata)
    bare = reader.training(0, {"class_names": ["0", "1"]})[1]
    assert sorted(bare.class_column("label")) == ["0", "1"]
