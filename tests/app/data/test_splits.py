"""Which part validates, in each kind of layout."""

import json

import pytest

from hornwork.tasks import Classify, ClassifyText, Segment, Stylize, TranslateImages
from hornwork.tasks.base import resolve
from tests.app.examples import write_classes
from tests.app.tasks.segment.tiny import write_masks

TWO = {"a": (200, 30, 30), "b": (30, 30, 200)}
SIZES = {"train": 10, "val": 3, "dev": 4, "test": 5}


def text(root, part, count):
    rows = [json.dumps({"text": "a", "label": label}) for label in TWO] * count
    (root / f"My_{part.title()}.jsonl").write_text("\n".join(rows))


def classes(root, part, count):
    write_classes(root / part, count, TWO)


def masks(root, part, count):
    write_masks(root / part, [[[0, 1]]] * 2 * count)


def domains(root, part, count):
    write_classes(root, count, {part + "A": TWO["a"], part + "B": TWO["b"]})


@pytest.mark.parametrize("parts", [("val", "dev", "test"), ("dev", "test"), ("test",), ()])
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
def test_the_first_part_that_may_validate_does(cls, write, may_validate, parts, tmp_path):
    for part in ("train", *parts):
        write(tmp_path, part, SIZES[part])
    options = {"style": "builtin:flower"} if cls is Stylize else {}
    task = resolve(cls(data=tmp_path, validation_split=0.2, **options))
    training, validation, metadata = task.read_training(0)
    named = [2 * SIZES[part] for part in parts if part in may_validate]
    assert (len(training), len(validation)) == ((20, named[0]) if named else (16, 4))
    assert ("held_out" in metadata) == (not named)
    assert len(task.read_validation("", metadata)) == len(validation)
