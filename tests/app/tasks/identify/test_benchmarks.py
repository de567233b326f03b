"""Re-identification benchmarks, as they are downloaded."""

import pytest

from hornwork.tasks import Identify
from tests.app.tasks.identify.test_protocols import write_images


def write_people(folder, people, seed):
    names = [f"{x}_c{camera}s1_000001_00.png" for x in people for camera in (1, 2)]
    write_images(folder, names, seed)


@pytest.mark.parametrize(
    ("wrapper", "names"),
    [
        ("", ("bounding_box_train", "query", "bounding_box_test", "gt_bbox")),
        ("Market-1501-v15.09.15", ("bounding_box_train", "query", "bounding_box_test")),
        ("VeRi", ("image_train", "image_query", "image_test")),
    ],
)
def test_the_training_people_train_and_the_queries_validate(wrapper, names, tmp_path):
    people = ["0001", "0002", "-1", "0000"], ["0007", "0008"], ["0007", "0008", "-1", "0000"], ["9"]
    for seed, name in enumerate(names):
        write_people(tmp_path / wrapper / name, people[seed], seed)
    (tmp_path / wrapper / "test_track.txt").write_text("0007_c1s1_000001_00.png a.png")
    task = Identify(data=tmp_path)
    training, validation, metadata = task.read_training(0)
    assert (len(training), metadata) == (4, {"class_names": ["0001", "0002"]})
    for found in (validation, task.read_validation("", metadata)):
        assert found.queries.class_names == ["0007", "0008"]
        assert found.gallery.class_names == ["0000", "0007", "0008"]
        assert found.sources(found.queries) == ["1", "2", "1", "2"]


def test_a_lone_training_folder_holds_out_people(tmp_path):
    write_people(tmp_path, [f"000{n}" for n in range(1, 7)], 0)
    training, validation, _ = Identify(data=tmp_path, validation_split=0.3).read_training(0)
    assert (len(training.class_names), len(validation.class_names)) == (4, 2)
