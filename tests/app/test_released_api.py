"""A program written against a release keeps working."""

import itertools
import json

import pytest

from tests.released.api import describe
from tests.support import TESTS


def accepts(new, old):
    """Whether arguments `new` take every call that `old` did, with the same defaults."""

    def positional(arguments):
        return list(itertools.takewhile(lambda x: not x.startswith("*"), arguments))

    is_in_order = positional(new)[: len(positional(old))] == positional(old)
    are_additions_optional = all("=" in x or x.startswith("*") for x in set(new) - set(old))
    return is_in_order and set(old) - {"*"} <= set(new) and are_additions_optional


def breaks(name, new, old):
    if name.startswith("hornwork") and old is not None:
        return new is None or not accepts(new, old)
    if " --" in name:  # A flag may gain choices and commands, but no limit.
        return new[0] != old[0] or set(old) - set(new) or any("=" in x for x in set(new) - set(old))
    if name.startswith("--preset"):  # It may train for longer, as a resumed run may.
        new, old = ([x for x in flags if not x.startswith("--epochs=")] for flags in (new, old))
    return new != old


@pytest.mark.parametrize("path", sorted(TESTS.glob("released/*.json")), ids=lambda x: x.stem)
def test_a_release_keeps_its_names_arguments_flags_and_presets(path):
    released, current = json.loads(path.read_text()), describe()
    assert len(released) > 1000
    assert not released.keys() - current.keys()
    assert not {x: (current[x], old) for x, old in released.items() if breaks(x, current[x], old)}


@pytest.mark.parametrize(
    ("new", "is_accepted"),
    [
        (["a", "b=1", "c=2", "*", "k=0", "j=0"], True),
        (["a", "c=2", "b=1", "*", "k=0"], False),
        (["a", "b=2", "*", "k=0"], False),
        (["a", "*", "b=1", "k=0"], False),
        (["a", "b=1", "*", "k=0", "j"], False),
        (["a", "b=1"], False),
    ],
)
def test_what_counts_as_a_break(new, is_accepted):
    assert accepts(new, ["a", "b=1", "*", "k=0"]) == is_accepted
