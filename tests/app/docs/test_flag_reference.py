"""The generated page describes every flag of every command and task."""

import dataclasses
import html
import re

import markdown
import pytest

from hornwork import tasks
from hornwork.cli import options
from hornwork.flags.fields import fields_of, with_default
from hornwork.searching.options import Search
from hornwork.tasks import registry
from hornwork.training import Runtime
from scripts import flag_reference


@pytest.fixture(scope="module")
def page():
    return flag_reference.render()


def section(page, title):
    return page.partition(f"# {title}\n")[2].partition("\n#")[0]


def as_shown(text):
    """Return the text that a browser shows for this Markdown."""
    return html.unescape(re.sub("<.*?>", "", markdown.markdown(text, extensions=["tables"])))


@pytest.mark.parametrize("name", registry.TASKS)
def test_a_task_lists_exactly_its_flags_and_each_leads_to_its_help(name, page):
    text = section(page, f"`{name}`")
    rows = {flag: row for row, flag in re.findall(r"^(\| `--(\w+)`.*)", text, re.M)}
    for flag, anchor in re.findall(r"\[`--(\w+)[^`]*`\]\(#([\w-]+)\)", text):
        (rows[flag],) = re.findall(rf'^.*<a id="{anchor}">.*', page, re.M)
    fields = fields_of(registry.find(name))
    assert set(rows) == {x.name for x in fields}
    for field in fields:
        assert field.metadata["help"].replace("`", "") in as_shown(rows[field.name])


def test_every_option_of_the_commands_and_the_runtime_is_listed(page):
    commands = [x for name, x in vars(options).items() if name.endswith("Options")]
    shown = as_shown(page.partition("## Tasks")[0])
    for field in fields_of(*commands, Search, Runtime):
        assert field.metadata["help"].replace("`", "") in shown, field.name


def test_a_flag_of_every_task_is_described_once(page):
    assert len(re.findall(r"`--batch_size` \| `", page)) == 1


def test_a_page_shows_defaults_choices_ranges_and_markup_as_text(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Toy(tasks.Task):
        repeats: int = with_default(tasks.Task, "repeats", 7)
        glob: str = tasks.flag(
            "a", "Match <x>_*_ or a|b.", choices=("a", "b"), also_for=["predict"]
        )
        sizes: tuple[int, ...] = tasks.flag((1, 2), "See --glob.", at_least=1)

    monkeypatch.setattr(registry, "TASKS", {"toy": "A toy.", "plain": "No flags."})
    monkeypatch.setattr(registry, "find", {"toy": Toy, "plain": tasks.Task}.get)
    toy = section(flag_reference.render(), "`toy`")
    assert "--glob\na\nMatch <x>_*_ or a|b. Choices: a, b. Also for: predict.\n" in as_shown(toy)
    assert "| `--sizes` | `1,2` | See `--glob`. *Range:* at least 1. |" in toy
    assert "[`--repeats=7`]" in toy
