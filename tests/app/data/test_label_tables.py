"""Flat folders with their classes in a table, as competitions ship them."""

import json
from pathlib import Path

import pytest
from PIL import Image

from hornwork import UserError
from hornwork.tasks import Classify, ClassifyAudio, Identify
from hornwork.tasks.shared import labeled_images

NAMES = ["001", "002", "003"]
EXPECTED = {"train/001.png": "dark", "train/002.png": "light", "train/003.png": "dark"}


def write_files(root, *folders, ending="png"):
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            Image.new("L", (2, 2), int(name)).save(root / folder / f"{name}.{ending}", "png")
    return root


def labels_by_split(root, task=Classify, **flags):
    layout = labeled_images.dataset_format(task(data=root, **flags))
    return [x and {e.key: e.class_name for e in layout.files_in(x)} for x in layout.find(str(root))]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("labels.csv", "Of,Is\nfilename,label\n001.png,dark\n002.png,light\n003.png,dark"),
        ("train.csv", "My list\n\nShade;Pic\ndark;1\nlight;2\ndark;3.0\n"),
        ("labels.csv", ",id,label,size\n1,003,dark,9\n2,001,dark,9\n3,002,light,9"),
        ("labels.txt", "C:\\x\\train\\001.PNG\tdark\ntrain/002.png\tlight\n003.png\tdark"),
        (
            "train/_classes.csv",
            "filename, dark, light\n001.png, 1, 0\n002.png, 0, 1\n003.png, 1, 0",
        ),
        (
            "meta/a.json",
            '[{"f": "001", "y": "dark"}, {"f": "002", "y": "light"}, {"f": "003", "y": "dark"}]',
        ),
    ],
)
def test_the_table_gives_the_classes_and_test_is_left_out(name, table, tmp_path):
    write_files(tmp_path, "train", "test")
    (tmp_path / "sample_submission.csv").write_text("id,label\n001,0\n002,0")
    (tmp_path / "test.csv").write_text("id,width\n001,2\n002,2")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(table)
    assert labels_by_split(tmp_path) == labels_by_split(tmp_path, Identify) == [EXPECTED, None]


def test_a_split_column_divides_one_folder_of_sounds(tmp_path):
    write_files(tmp_path, "audio", ending="wav")
    (tmp_path / "a.csv").write_text("file,class,split\n001,a,train\n002,b,Valid\n003,a,test")
    layout = ClassifyAudio(data=tmp_path)._layout
    found = [
        [Path(x.name).name for x in layout.files_in(split)] for split in layout.find(str(tmp_path))
    ]
    assert found == [["001.wav"], ["002.wav"]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "No table of .* names its images"),
        ("id,label\n001,a\n009,b", r"line 3: .* has no file '009'"),
        ("id,colour,size\n001,a,b", "--label_column"),
        ("id,label\n001,a\n002,A", "Spell it one way"),
    ],
)
def test_what_is_unclear_is_refused(table, message, tmp_path):
    write_files(tmp_path, "train", "test")
    if table:
        (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        labels_by_split(tmp_path)


def test_class_folders_come_before_a_table_unless_it_is_named(tmp_path):
    write_files(tmp_path, "car", "train")
    (table := tmp_path / "labels.csv").write_text("id,label\ncar/001,a\ncar/002,b")
    assert set(labels_by_split(tmp_path)[0].values()) == {"car", "train"}
    assert labels_by_split(tmp_path, labels=table)[0] == {"car/001.png": "a", "car/002.png": "b"}


def test_one_file_under_two_classes_is_warned_of(tmp_path, capsys):
    write_files(tmp_path / "flat", ".")
    (tmp_path / "flat/a.csv").write_text("id,label\n1,a\n1,a\n2,a\n2,b\n3,b")
    assert labels_by_split(tmp_path / "flat")[0] == {"001.png": "a", "003.png": "b"}
    assert "002.png, which is both 'a' and 'b'" in capsys.readouterr().err
    Classify(data=write_files(tmp_path / "folders", "a", "b")).read_training(0)
    assert "3 file(s) are in two classes" in capsys.readouterr().err


def classes_by_split(root, files, **flags):
    """Write `files`, a text for each name or else names of empty files, and read them back."""
    for item in files:
        name, text = (item, "") if isinstance(item, str) else item
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    found = labels_by_split(root, **flags)
    return [x and {Path(key).stem: name for key, name in x.items()} for x in found]


FLAT = ["images/a.png", "images/b 1.png", "images/c.png", "images/d.png"]
TRAIN = ["train/cat/a.png", "train/dog/b 1.png"]
LISTS = [("train.txt", "a.png 0\nb 1.png 1\n"), ("val.txt", "c.png 1\n"), ("test.txt", "d.png 0")]
SHIPPED = {
    **{
        column: [*FLAT, ("a.csv", f"id,y,{column}\na,cat,{x}\nb 1,dog,{x}\nc,dog,{y}\n{last}")]
        for column, x, y, last in [
            ("subset", "train", "val", "d,cat,test"),
            ("Partition", "Training", "dev", "d,cat,PublicTest"),
            ("fold", "train", "valid", "d,cat,extra"),
            ("is_valid", "False", "True", ""),
        ]
    },
    "caffe": [*FLAT, *LISTS, ("synsets.txt", "cat\ndog\n")],
    "trainval": [*FLAT, *LISTS, ("trainval.txt", "a 0\nb 1 1\nc 1"), ("labels.txt", "cat\ndog")],
    "paddle": [
        *(x.replace("images", "jpg") for x in FLAT),
        ("train_list.txt", "jpg/a.png 7\njpg/b 1.png 3"),
        ("val_list.txt", "jpg/c.png 3"),
        ("label_list.txt", "3 dog\n7 cat"),
    ],
    "from_one": [
        *FLAT,
        ("meta/train.txt", 'file class\na 1\n"b 1" 2\nd 1 2'),
        ("meta/val.txt", "c 2"),
        ("classes.txt", "cat\ndog"),
    ],
    "numbered_folders": ["images/cat/a.png", "images/dog/b 1.png", "images/dog/c.png", *LISTS[:2]],
    "lists_of_class_folders": [
        *("cat/a.png", "dog/b 1.png", "dog/c.png", "cat/d.png"),
        ("validation_list.txt", "dog/c.png"),
        ("testing_list.txt", "cat/d.png"),
    ],
    "imagenet": [*TRAIN, "val/c.png", ("val.csv", "ImageId,Class\nc,dog")],
    "kaggle": [
        *(f"ILSVRC/Data/CLS-LOC/{x}" for x in [*TRAIN, "val/c.png", "test/d.png"]),
        "ILSVRC/Annotations/c.xml",
        ("LOC_val_solution.csv", "ImageId,PredictionString\nc,dog 1 2 3 4 dog 5 6 7 8"),
        ("LOC_train_solution.csv", "ImageId,PredictionString\na,cat 1 2 3 4"),
    ],
    "tiny_imagenet": [
        *("train/cat/images/a.png", "train/dog/images/b 1.png", "val/images/c.png"),
        ("val/val_annotations.txt", "c.png\tdog\t0\t3\t4\t6"),
    ],
    "mmpretrain": [
        *(*TRAIN, "val/c.png"),
        ("meta/train.txt", "cat/a.png 1\ndog/b 1.png 0"),
        ("meta/val.txt", "c.png 0"),
    ],
    "imagefolder": [
        *("data/train/a.png", "data/train/b 1.png", "data/validation/c.png", "assets/card.png"),
        ("data/train/metadata.csv", "file_name,label\na.png,cat\nb 1.png,dog"),
        ("data/validation/metadata.jsonl", '{"file_name": "c.png", "label": "dog", "x": [1]}'),
    ],
    "years": ["train2017/cat/a.png", "train2017/dog/b 1.png", "val2017/dog/c.png"],
    "doubled": [
        *("x/seg_train/seg_train/cat/a.png", "x/seg_train/seg_train/dog/b 1.png", "x.tgz"),
        *("x/seg_val/seg_val/dog/c.png", "x/seg_test/seg_test/cat/d.png", "x/seg_pred/e.png"),
    ],
}


@pytest.mark.parametrize("name", SHIPPED)
def test_data_sets_as_they_are_shipped(name, tmp_path):
    assert classes_by_split(tmp_path, SHIPPED[name]) == [{"a": "cat", "b 1": "dog"}, {"c": "dog"}]


def test_an_unlabeled_validation_folder_is_not_used(tmp_path, capsys):
    found = classes_by_split(tmp_path, [*TRAIN, "val/c.png"])
    assert found == [{"a": "cat", "b 1": "dog"}, None]
    assert "no table labels its files" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([*TRAIN, "val/c.png", LISTS[1]], "numbers its classes.*classes.txt"),
        ([*FLAT, *LISTS, ("classes.txt", "cat")], "not the label 1"),
        (["query/a.png", "gallery/b.png"], "is named as a split"),
        (["cat/a.png", "dog/b.png", "test/cat/c.png"], "test is named as a split"),
        (["training_set/a.png", "test_set/b.png"], "No table"),
    ],
)
def test_splits_and_numbers_are_not_taken_for_classes(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        classes_by_split(tmp_path, files)


def test_runs_are_no_classes_but_a_train_station_is(tmp_path):
    files = ["train_station/x/a.png", "test_tube/b.png", "runs/new/.lock", "runs/old/run.flags"]
    found = classes_by_split(tmp_path, [*files, "run/run.flags", "run/samples/c.png"])
    assert found == [{"a": "train_station", "b": "test_tube"}, None]


@pytest.mark.parametrize("is_full", [False, True])
def test_label_studio_leaves_out_a_file_with_two_choices(is_full, tmp_path, capsys):
    tasks = []
    for name, choices in {"a": ["cat"], "b%201": ["dog"], "c": ["cat", "dog"]}.items():
        image, value = {"image": f"/data/upload/1/0a1b2c3d-{name}.png"}, {"choices": choices}
        full = {"data": image, "annotations": [{"result": [{"value": value}]}]}
        short = {**image, "choice": value if choices[1:] else choices[0]}
        tasks.append({"id": len(tasks), "lead_time": 1.5, **(full if is_full else short)})
    found = classes_by_split(tmp_path, [*FLAT, ("export.json", json.dumps(tasks))])
    assert found == [{"a": "cat", "b 1": "dog"}, None]
    assert "c.png" in capsys.readouterr().err.partition("Leaving out 1 file")[2]
