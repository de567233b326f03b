"""A MkDocs hook that adds flags.md, the reference of every flag, from the flags' dataclasses."""

import collections
import html
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import Field

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from hornwork.cli import options
from hornwork.flags import files
from hornwork.flags.fields import fields_of
from hornwork.searching.options import Search
from hornwork.tasks import Task, registry
from hornwork.training import Runtime

COMMANDS = {
    "check": fields_of(options.CheckOptions),
    "train": fields_of(options.TrainOptions),
    "evaluate": fields_of(options.EvaluateOptions),
    "predict": fields_of(options.PredictOptions),
    "serve": fields_of(options.ServeOptions),
    "enrol": fields_of(options.EnrolOptions),
    "verify": fields_of(options.OnRunOptions),
    "export": fields_of(options.ExportOptions),
    "search": fields_of(options.SearchOptions, Search),
}
_INTRODUCTION = """\
# Flags

A command takes its own options, the runtime's flags and its task's flags. In Python, a task's flags
are the fields of its class. A flag marked *Also for* may differ from the stored run's value in
those commands, where `resume` means `train --resume`. `enrol` and `verify` take the flags of
`predict`."""


def on_files(pages: Files, config: MkDocsConfig) -> Files:
    pages.append(File.generated(config, "flags.md", content=render()))
    return pages


def render() -> str:
    """Return the page. A flag that several tasks share is described once."""
    tasks = {name: fields_of(registry.find(name)) for name in registry.TASKS}
    # Tasks share a flag if only its default differs. The first task's field stands for them all.
    described: dict[tuple, Field] = {_identity(x): x for x in fields_of(Task)}
    owners = collections.defaultdict(list)
    for name, fields in tasks.items():
        for field in fields:
            described.setdefault(_identity(field), field)
            owners[_identity(field)].append(name)
    groups = collections.defaultdict(list)
    for key, names in owners.items():
        groups[tuple(names)].append(described[key])
    shared = sorted((x for x in groups if len(x) > 1), key=len, reverse=True)

    blocks = [_INTRODUCTION, "## Commands"]
    for command, fields in COMMANDS.items():
        blocks += [f"### `hornwork {command}`", _table(fields)]
    blocks += ["## Runtime", _table(fields_of(Runtime)), "## Tasks"]
    for name, fields in tasks.items():
        blocks += [f"### `{name}`", _prose(registry.TASKS[name]), _presets(name)]
        blocks.append(_table(groups[(name,)]) if groups[(name,)] else "")
        links = [_link(x, described[_identity(x)]) for x in fields if len(owners[_identity(x)]) > 1]
        blocks.append(
            f"Shared flags, with this task's default where it differs: {', '.join(links)}."
        )
    blocks.append("## Shared flags")
    for group in shared:
        users = "Every task" if len(group) == len(tasks) else ", ".join(f"`{x}`" for x in group)
        blocks += [f"**{users}**", _table(groups[group], has_anchors=True)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _identity(field: Field) -> tuple:
    return field.name, _description(field)


def _anchor(field: Field) -> str:
    """Two shared flags may have one name, so the anchor also depends on the description."""
    return f"{field.name}-{zlib.crc32(_description(field).encode()):08x}"


def _link(field: Field, described: Field) -> str:
    default = "" if field.default == described.default else f"={files.as_text(field.default)}"
    return f"[`--{field.name}{default}`](#{_anchor(field)})"


def _presets(task: str) -> str:
    names = [name for name, path in files.PRESETS.items() if f"--task={task}" in files.read(path)]
    return f"Presets: {_codes(names)}." if names else ""


def _table(fields: Sequence[Field], has_anchors: bool = False) -> str:
    rows = ["| Flag | Default | Meaning |", "|---|---|---|"]
    for field in fields:
        anchor = f'<a id="{_anchor(field)}"></a>' if has_anchors else ""
        default = _codes([files.as_text(field.default)])
        rows.append(f"| {anchor}`--{field.name}` | {default} | {_description(field)} |")
    return "\n".join(rows)


def _description(field: Field) -> str:
    rules = field.metadata
    bounds = (f"{name.replace('_', ' ')} {bound:g}" for name, bound in rules["bounds"].items())
    notes = {
        "Choices": _codes(rules["choices"]),
        "Range": " and ".join(bounds),
        "Also for": _codes(rules["also_for"]),
    }
    return " ".join([_prose(rules["help"]), *(f"*{name}:* {x}." for name, x in notes.items() if x)])


def _codes(values: Iterable[str]) -> str:
    return ", ".join(f"`{value}`" for value in values if value)


def _prose(text: str) -> str:
    """Escape plain text for Markdown, and show the flags that it names as code."""
    pieces = re.split(r"(`[^`]*`|(?<![\w-])--\w+(?:=\w+(?:[.,]\w+)*)?)", text)
    pieces[::2] = (re.sub(r"[\\*_|\[]", r"\\\g<0>", html.escape(x, False)) for x in pieces[::2])
    pieces[1::2] = (f"`{x.strip('`')}`" for x in pieces[1::2])
    return "".join(pieces)
