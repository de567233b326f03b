"""Flat folders with their classes in a table, as competitions ship them."""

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
