"""Which split validates, in each dataset format."""

import json

import pytest

from hornwork.tasks import Classify, ClassifyText, Segment, Stylize, TranslateImages
from hornwork.tasks.base import resolve
from tests.app.examples import write_classes
from tests.app.tasks.segment.tiny import write_masks

TWO = {"a": (200, 30, 30), "b": (30, 30, 200)}
SIZES = {"train": 10, "val": 3, "dev": 4, "test": 5}


def text(root, split, count):
    rows = [json.dumps({"text": f"{x}{n}", "label": x}) for x in TWO for n in range(count)]
    (root / f"My_{split.title()}.jsonl").write_text("\n".join(rows))


def classes(root, split, count):
    write_classes(root / split, count, TWO)


def masks(root, split, count):
    write_masks(root / split, [[[0, 1, *[0] * n]] for n in range(2 * count)])


def domains(root, split, count):
    write_classes(root, count, {split + "A": TWO["a"], split + "B": TWO["b"]})


@pytest.mark.parametrize("splits", [("val", "dev", "test"), ("dev", "test"), ("test",), ()])
@pytest.mark.parametrize(
    ("cls", "write", "may_validate"),
    [
        (ClassifyText, text, ("val", "dev", "test")),
        (TranslateImages, domains, ("val", "test")),
        (Classify, classes, ("val",)),
        (Stylize, classes, ("val",)),
        (Segment, masks, ("val",)),
    ],
)
def test_the_first_split_that_may_validate_does(cls, write, may_validate, splits, tmp_path):
    for split in ("train", *splits):
        write(tmp_path, split, SIZES[split])
    options = {"style": "builtin:flower"} if cls is Stylize else {}
    task = resolve(cls(data=tmp_path, validation_split=0.2, **options))
    training, validation, metadata = task.read_training(0)
    named = [2 * SIZES[split] for split in splits if split in may_validate]
    assert (len(training), len(validation)) == ((20, named[0]) if named else (16, 4))
    assert ("held_out" in metadata) == (not named)
    assert len(task.read_validation("", metadata)) == len(validation)
