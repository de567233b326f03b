"""Turning a request's files, texts or rows into inputs of `predict`.

A client never chooses a path. Texts are marked as verbatim, and files get the server's own names.
"""

import dataclasses
import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hornwork.core.console import listed
from hornwork.data.tables.table import plain
from hornwork.data.text.text_files import Verbatim
from hornwork.serving import limits
from hornwork.serving.limits import Refusal
from hornwork.tasks.base import Service


@dataclasses.dataclass
class Job:
    """One request's work.

    Attributes:
        count: the number of records that it gives, or None if it must run alone.
        names: what the client calls each of the job's files, by the file's path.
    """

    inputs: list[str]
    count: int | None
    names: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_file(self, folder: Path, name: str, content: bytes, suffix: str = "") -> None:
        path = folder / f"{uuid.uuid4().hex}{suffix}"
        self.names[str(path)] = name
        self.inputs.append(str(path))
        path.write_bytes(content)

    def remove_files(self) -> None:
        for path in self.names:
            Path(path).unlink(missing_ok=True)


def describe(service: Service) -> str:
    """Return a sentence on what a request holds."""
    ways = [
        service.files and f"{service.files.noun} files, as multipart `files`",
        service.text and f"`inputs` that are each {service.text}",
        service.columns
        and f"`inputs` that are objects with the keys {listed(service.columns, 50)}",
    ]
    taken = ", or ".join(map(str, filter(None, ways))) or "an empty list of `inputs`"
    return f"This run takes {taken}."


def of_files(service: Service, files: Sequence[tuple[str, bytes]], folder: Path) -> Job:
    if not (service.files and files):
        raise Refusal(400, describe(service))
    job = Job([], len(files))
    for name, content in files:
        job.add_file(folder, name, content)
    return job


def of_json(service: Service, inputs: Any, folder: Path, encoding: str = "utf-8") -> Job:
    if not isinstance(inputs, list):
        raise Refusal(400, f'Send an object such as {{"inputs": [...]}}. {describe(service)}')
    if len(inputs) > (most := min(service.max_inputs or limits.MAX_INPUTS, limits.MAX_INPUTS)):
        raise Refusal(
            413, f"{len(inputs):,} inputs are over the limit of {most:,} for one request."
        )
    if not (inputs or service.files or service.text or service.columns):
        return Job([], None)
    count = len(inputs) if service.is_batched else None
    if inputs and service.text and not any(isinstance(x, dict) for x in inputs):
        return _of_texts([_text(x, f"Input {n}") for n, x in enumerate(inputs, 1)], count)
    if not (inputs and service.columns and all(isinstance(x, dict) for x in inputs)):
        raise Refusal(400, describe(service))
    if service.rows == "texts":
        rows = enumerate(inputs, 1)
        return _of_texts([x for n, row in rows for x in _cells(service, row, n)], count)
    job = Job([], count if service.rows == "table" else None)
    job.add_file(folder, "inputs", json.dumps(_used(service, inputs)).encode(encoding), ".json")
    return job


def _used(service: Service, rows: Sequence[dict]) -> list[dict]:
    """Return the rows without other keys, each of which would add a column to every row."""
    keys = {name: plain(name) for name in set().union(*rows)}
    present, needed = set(keys.values()), set(map(plain, service.columns))
    if missing := [x for x in service.columns if plain(x) not in present]:
        raise Refusal(400, f"The inputs have no column {missing[0]!r}. Send null if it is missing.")
    return [{name: x for name, x in row.items() if keys[name] in needed} for row in rows]


def _of_texts(texts: list[str], count: int | None) -> Job:
    if (total := sum(map(len, texts))) > limits.MAX_CHARACTERS:
        raise Refusal(413, f"{total:,} characters are over the limit of {limits.MAX_CHARACTERS:,}.")
    return Job(texts, count)


def _cells(service: Service, row: dict, number: int) -> list[str]:
    cells = {plain(name): x for name, x in row.items()}
    return [_text(cells.get(plain(x)), f"{x!r} of input {number}") for x in service.columns]


def _text(value: Any, where: str) -> Verbatim:
    if type(value) not in (str, int, float):
        raise Refusal(400, f"{where} {'is missing' if value is None else 'must be a text'}.")
    if (text := str(value)).encode(errors="ignore").decode() != text:
        raise Refusal(400, f"{where} holds an unpaired surrogate, and so is not Unicode text.")
    return Verbatim(text)
