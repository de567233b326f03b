"""Text files, and which of them in a folder are for training and for validation."""

import functools
import os
import re
from collections.abc import Collection
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import splits


def read_text(path: Path, encoding: str = "") -> str:
    """Without a byte-order mark, and with any line end as \\n. `encoding` is the user's flag."""
    remedy = (
        "Give its encoding, as in --encoding=cp1252 or utf-16" if encoding else "Save it as UTF-8"
    )
    problem = f"{path} is not {(encoding or 'utf-8').upper()} text"
    try:
        text = path.read_text(encoding=encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{problem} at line {line}. {remedy}.") from None
    except UnicodeError:
        raise UserError(f"{problem}. {remedy}.") from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    if "\0" in text:
        raise UserError(f"{problem}: it holds a zero byte. {remedy}.")
    return text.removeprefix("\ufeff")


def _files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return sorted(x for x in folder.glob("[!.~]*") if x.suffix.lower() in suffixes and x.is_file())


def file_named(folder: Path, suffixes: Collection[str], words: Collection[str]) -> Path | None:
    """The file that has one of the words in its name."""
    files = _files(folder, suffixes)
    found = [x for x in files if set(words) & set(re.split(r"[\W_]", x.stem.lower()))]
    if len(found) > 1:
        raise UserError(
            f"{folder} has both {found[0].name} and {found[1].name}. Name the files themselves, as "
            "with --data and --validation_data."
        )
    return found[0] if found else None


def find_splits(
    data: Path, suffixes: Collection[str], or_named: Collection[str] = ()
) -> splits.Splits[Path]:
    """A folder's files for training and validation, by a word in their names; or its only file.

    If there is neither, a file with one of the words `or_named` is for training.
    """
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if not data.is_dir():
        return splits.Splits(data, None)
    files, named = _files(data, suffixes), functools.partial(file_named, data, suffixes)
    only = files[0] if len(files) == 1 else None
    if any(parts := splits.find(named, whole=only, or_else=(splits.DEV, splits.TEST))):
        return parts
    if training := named(or_named):
        return splits.Splits(training, None)
    endings = ", ".join(suffixes)
    raise UserError(f"{data} has no file with train or val in its name that ends in {endings}.")


def names_file(given: str) -> bool:
    """Whether an input of `predict` is a file's name, and not itself the text."""
    path = os.path.expanduser(given)  # noqa: PTH111, since pathlib raises on some texts.
    if re.search(r"\.\w+$|/", given) and os.path.isfile(path):  # noqa: PTH113
        return True
    if re.fullmatch(
        r"(?!\w+://)\S+\.(csv|tsv|txt|jsonl?|conll|xlsx?|parquet)", given, re.IGNORECASE
    ):
        raise UserError(f"{given} does not exist. To give such a text, put it in a file.")
    if given.encode(errors="ignore").decode() != given:
        raise UserError(f"The input {given!r} is not UTF-8 text.")
    return False


def numbered_lines(path: Path, encoding: str) -> list[tuple[int, str]]:
    """Those that are not blank. `splitlines` would also break at separators inside a sentence."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)
    return [(number, line) for number, line in lines if line.strip()]


def lines_of(path: Path, encoding: str) -> list[str]:
    return [line for _, line in numbered_lines(path, encoding)]
