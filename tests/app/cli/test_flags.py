import re

import pytest

from hornwork.cli import options
from hornwork.flags import files, parsing
from hornwork.flags.fields import FlagError, fields_of, pick, values_of
from hornwork.searching.options import Search
from hornwork.tasks import Identify, registry
from hornwork.training import Runtime


def read(path):
    values, words = parsing.parse(files.expand([f"--flagfile={path}"]), fields_of(Identify))
    assert not words
    return Identify(**values)


@pytest.mark.parametrize("data", ["a b/é#c", " spaces ", '"quoted"', r"C:\data", ""])
def test_flags_survive_a_flagfile(data, tmp_path):
    task = Identify(data=data, blocks=[2, 3], non_local_after=(), flip=True, scale=1e-7)
    (tmp_path / "f").write_text(files.render(values_of(task)), encoding="utf-8")
    assert read(tmp_path / "f") == task


def test_flagfiles_as_people_type_them(tmp_path):
    (tmp_path / "base.flags").write_text("--epochs 3\n--width=5\n")
    text = (
        '\ufeff# Mine\r\n\r\n--flagfile=base.flags\r\n  --width = 7 \r\n--data="my data"\r\n--flip'
    )
    (tmp_path / "f").write_bytes(text.encode())
    assert read(tmp_path / "f") == Identify(epochs=3, width=7, data="my data", flip=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"--flip\nepochs=3", "line 2"),
        (b"--flagfile=f", "includes itself"),
        ("--flip".encode("utf-16"), "UTF-8"),
        (b"--data=a --epochs=3", "one flag on a line"),
        (b"--data=a  # the new set", "one flag on a line"),
    ],
)
def test_bad_flagfiles(content, message, tmp_path):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(FlagError, match=message):
        read(tmp_path / "f")


@pytest.mark.parametrize(
    "given", [{"epochs": 1.5}, {"flip": "false"}, {"blocks": 2}, {"data": "a\n"}]
)
def test_python_callers_get_the_same_checks(given):
    with pytest.raises(FlagError, match=next(iter(given))):
        Identify(**given)


@pytest.mark.parametrize("preset", files.PRESETS)
def test_presets_are_valid(preset):
    task_flag, *arguments = files.read(files.PRESETS[preset])
    cls = registry.find(task_flag.removeprefix("--task="))
    values, words = parsing.parse(arguments, fields_of(cls))
    assert not words
    assert cls(**pick(cls, values)) != cls()


def test_each_flags_help_stands_on_its_own():
    commands = [x for name, x in vars(options).items() if name.endswith("Options")]
    for field in fields_of(*commands, Search, Runtime, *map(registry.find, registry.TASKS)):
        text = field.metadata["help"]
        assert re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", text), field.name
        assert not re.match(r"(Its?|Of|On|Those|The same|The rest|Without,) ", text), field.name
