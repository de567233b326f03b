"""Shards give what class folders of the same images do."""

import dataclasses
import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import hornwork
from hornwork import UserError
from hornwork.tasks import Classify
from hornwork.tasks.shared import labeled_images
from tests.app.examples import COLOURS

NAMES = sorted(COLOURS)


def write_tar(path, records):
    with tarfile.open(path, "w") as archive:
        for number, record in enumerate(records):
            for field, content in record.items():
                for name in (f"./x/._{number}.{field}", f"./x/{number}.{field}"):  # As macOS does.
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def write_tfrecord(path, records):
    def feature(x):
        return {"int64_list" if isinstance(x, int) else "bytes_list": {"value": [x]}}

    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = {"feature": {name: feature(x) for name, x in record.items()}}
            writer.write(tf.train.Example(features=features).SerializeToString())


def write_parquet(path, records, names=NAMES):
    info = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.Table.from_pylist(records).replace_schema_metadata({"huggingface": json.dumps(info)})
    pq.write_table(table, path, row_group_size=5)


FORMS = {
    "webdataset": ("set-{}-{}.tar", write_tar, lambda x, name: {"cls": name.encode(), "png": x}),
    "webdataset_json": (
        "{}/{}.TAR",
        write_tar,
        lambda x, name: {"PNG": x, "seg.png": b"", "json": json.dumps({"Label": name}).encode()},
    ),
    "imagenet": (
        "{}-0000{}-of-00002",
        write_tfrecord,
        lambda x, name: {
            "image/encoded": x,
            "image/class/label": NAMES.index(name) + 1,
            "image/class/synset": name.encode(),
        },
    ),
    "hugging_face": (
        "data/{}-0000{}-of-00002.parquet",
        write_parquet,
        lambda x, name: {"image": {"bytes": x, "path": None}, "label": NAMES.index(name)},
    ),
    "plain_parquet": ("{}_{}.parquet", write_parquet, lambda x, name: {"img": x, "class": name}),
}


def write_shards(form, data, root, splits=(("train", "train"), ("validation", "val"))):
    pattern, write, record = FORMS[form]
    for split, folder in splits:
        records = [
            record(x.read_bytes(), x.parent.name) for x in sorted(data.glob(f"{folder}/*/*"))
        ]
        for number, chunk in enumerate([records[:7], records[7:]]):
            (path := root / pattern.format(split, number)).parent.mkdir(exist_ok=True, parents=True)
            write(path, chunk)
    return root


@pytest.mark.parametrize("form", FORMS)
def test_batches_and_validation_equal_those_of_folders(form, data, tmp_path):
    write_shards(form, data, tmp_path, [("train", "train"), ("validation", "val"), ("test", "val")])
    (tmp_path / "README.md").write_text("")
    results = []
    for task in (Classify(data=x, image_size=8) for x in (data, tmp_path)):
        training, validation, metadata = task.read_training(0)
        rows = np.random.default_rng(0).permutation(24)
        batch = task.training_batch(training, rows, np.random.default_rng(0), metadata)
        results.append([*batch, validation.pixels(range(9)), validation.labels, metadata])
        assert (len(training), len(validation)) == (24, 9)
    np.testing.assert_equal(*results)


def test_a_run_holds_out_records_and_finds_them_again(tiny_tasks, data, tmp_path):
    root = write_shards("webdataset", data, tmp_path / "data", [("all", "train")])
    scores = hornwork.train(
        dataclasses.replace(tiny_tasks["classify"], data=root), tmp_path / "run"
    )
    assert scores["top1"] == 1
    moved = root.rename(tmp_path / "moved")
    assert hornwork.evaluate(tmp_path / "run", moved) == pytest.approx(scores, abs=1e-5)


def test_an_archive_beside_class_folders_is_no_shard(data, tmp_path):
    write_tar(tmp_path / "a backup.tar", [])
    for name in NAMES:
        (tmp_path / name).symlink_to(data / "train" / name)
    assert Classify(data=tmp_path).read_training(0)[2]["class_names"] == NAMES


@pytest.mark.parametrize("form", ["webdataset", "imagenet", "hugging_face"])
@pytest.mark.parametrize(
    "spoil", [lambda x: x[: len(x) // 1024 * 256], gzip.compress, lambda x: b"?"]
)
def test_a_damaged_or_compressed_shard_is_named(form, spoil, data, tmp_path):
    path = write_shards(form, data, tmp_path) / FORMS[form][0].format("train", 1)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=path.name):
        Classify(data=tmp_path).read_training(0)


def crane(number):
    return {"image/encoded": b"x", "image/class/label": number, "image/class/text": b"crane"}


@pytest.mark.parametrize(
    ("name", "records", "message"),
    [
        (
            "a.tar",
            [{"jpg": b"x", "txt": b"y"}],
            "no label. Its fields are jpg, txt.*--label_column",
        ),
        ("a.tar", [{"cls": b"1"}], "x/0 of .* has no image"),
        ("train-val.tar", [], "names two splits"),
        ("a.tfrecord", [crane(1), crane(2)], "1 and 2 both 'crane'"),
        ("a.parquet", [{"image": b"x", "label": -1}], "Row 1 .* has no class"),
        ("a.parquet", [{"image": b"x", "label": 3}], "not one of the 3 classes"),
        ("a.parquet", [{"image": b"x", "class": [1, 2]}], "has no class"),
        ("a.parquet", [{"image": 7, "label": 0}], "must hold images or paths, not int64"),
    ],
)
def test_what_would_be_misread_is_refused(name, records, message, tmp_path):
    write = {"tar": write_tar, "tfrecord": write_tfrecord, "parquet": write_parquet}
    write[name.partition(".")[2]](tmp_path / name, records)
    with pytest.raises(UserError, match=message):
        Classify(data=tmp_path).read_training(0)


def test_flags_name_other_fields_and_a_bad_record_is_named(data, tmp_path):
    image = next(data.glob("val/*/*")).read_bytes()
    records = [{"photo": image if n != 2 else None, "kind": n % 2} for n in range(6)]
    write_parquet(path := tmp_path / "a.parquet", records)
    task = Classify(data=path, image_column="photo", label_column="kind")
    assert task.read_training(0)[2]["class_names"] == ["0", "1"]
    with pytest.raises(UserError, match=r"a\.parquet#3: it is empty"):
        dataclasses.replace(task, check_files=True).read_training(0)


def records_by_split(root, **flags):
    layout = labeled_images.dataset_format(Classify(data=root, **flags))
    listings = (layout.files_in(x) if x else [] for x in layout.find(str(root)))
    return [[(x.class_name, x.open().read()) for x in entries] for entries in listings]


def write_members(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize(
    "keys", [("a_jpg.rf.1", "b_jpg.rf.2"), ("v1.0/img.1", "v1.0/img.2"), ("a", "a.1"), ("a", "b")]
)
def test_keys_may_hold_dots_and_other_members_are_no_records(keys, tmp_path):
    members = [(x, b"{}") for x in ("LICENSE", "README.md", "__meta__/a.jpg", "info.json")]
    for key, label in zip(keys, (b"x", b"y"), strict=True):
        members += [(f"{key}.cls", label), (f"{key}.seg.png", b"mask"), (f"{key}.jpg", label * 2)]
    write_members(tmp_path / "a.tar", members)
    assert records_by_split(tmp_path) == [[("x", b"xx"), ("y", b"yy")], []]


def test_other_files_beside_shards_are_not_data(tmp_path):
    write_tar(tmp_path / "00000.tar", [{"jpg": b"1", "cls": b"x"}])
    write_parquet(tmp_path / "00000.parquet", [{"url": "a.jpg", "status": "success"}])
    others = ["teaser.png", "assets/a.png", "figures/b.png", "plots/c.png", "devkit.tar.gz"]
    for name in [*others, "runs/a/run.flags", "runs/a/samples/epoch-0001.png", "runs/a/x.tar"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert records_by_split(tmp_path) == [[("x", b"1")], []]


@pytest.mark.parametrize("start", ["{}/images", "images", "../images"])
def test_parquet_may_hold_paths(start, tmp_path):
    for name in ("data", "images"):
        (tmp_path / name).mkdir()
    (tmp_path / "images/a.png").write_bytes(b"1")
    images = [{"bytes": None, "path": f"{start.format(tmp_path)}/a.png"}, {"bytes": b"2"}]
    write_parquet(tmp_path / "data/train.parquet", [{"image": x, "label": 1} for x in images])
    assert records_by_split(tmp_path) == [[(NAMES[1], b"1"), (NAMES[1], b"2")], []]


def test_a_column_splits_parquet_and_minus_one_is_no_label(tmp_path, capsys):
    rows = [(0, "train"), (-1, "train"), (1, "test"), (2, "validation")]
    records = [{"image": b"%d" % n, "label": x, "subset": y} for n, (x, y) in enumerate(rows)]
    write_parquet(tmp_path / "a.parquet", records)
    assert records_by_split(tmp_path) == [[(NAMES[0], b"0")], [(NAMES[2], b"3")]]
    assert "Row 2 of" in capsys.readouterr().err
