"""Flagfiles and presets: one `--name=value` on a line, and comment lines that start with #.

absl's reader is not used, because it ignores lines without dashes, and resolves nested flagfiles
against the working directory.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hornwork.flags.fields import FlagError

_FOLDER = Path(__file__).with_name("presets")
# NAME/TASK.flags is the preset NAME_TASK, which --preset=NAME --task=TASK also selects.
PRESETS = {
    "_".join(path.relative_to(_FOLDER).with_suffix("").parts): path
    for path in sorted(_FOLDER.rglob("*.flags"))
}

_LINE = re.compile(r"--?(?P<name>[\w-]+)(?:(?:\s*=\s*|\s+)(?P<value>.*))?")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_TRAILING_TEXT = re.compile(r"\s(--\w|#)")


def read(path: Path, parents: tuple[Path, ...] = ()) -> list[str]:
    """Return a flagfile's flags as arguments, with nested flagfiles expanded in place."""
    if path.resolve() in parents:
        raise FlagError(f"The flagfile {path} includes itself.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise FlagError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    arguments = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if match is None:
            raise FlagError(f"{path}, line {number}: expected --name=value, not {line!r}.")
        name, value = match["name"], match["value"]
        if value and (quoted := _QUOTED.fullmatch(value)):
            value = quoted[2]
        elif value and _TRAILING_TEXT.search(value):
            raise FlagError(f"{path}, line {number}: put one flag on a line, and nothing after it.")
        if name == "flagfile":
            arguments += read(path.parent / (value or ""), (*parents, path.resolve()))
        else:
            arguments.append(f"--{name}" if value is None else f"--{name}={value}")
    return arguments


def expand(arguments: Sequence[str], read: Callable[[Path], list[str]] = read) -> list[str]:
    """Replace each `--flagfile` by the flags that `read` finds in it."""
    expanded, remaining = [], iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
        elif path := value or next(remaining, ""):
            expanded += read(Path(path).expanduser())
        else:
            raise FlagError("--flagfile needs a file.")
    return expanded


def as_text(value: Any) -> str:
    if isinstance(value, tuple):
        csv.writer(line := io.StringIO(), lineterminator="").writerow(value)  # As absl reads lists.
        value = line.getvalue()
    text = str(value).lower() if isinstance(value, bool) else str(value)
    needs_quotes = text != text.strip() or _QUOTED.fullmatch(text) or _TRAILING_TEXT.search(text)
    return f'"{text}"' if needs_quotes else text


def render(values: Mapping[str, Any]) -> str:
    """Return the text of a flagfile that sets `values`."""
    return "".join(f"--{name}={as_text(value)}\n" for name, value in values.items())
