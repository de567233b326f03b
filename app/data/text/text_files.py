"""Text files, and which of them in a folder are for training and for validation."""

import functools
import gzip
import os
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.data import splits

_NOTES = ("readme", "license", "licence")


def ending(path: Path) -> str:
    """Return the file's extension in lowercase, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_text(path: Path, encoding: str = "", newline: str | None = None) -> str:
    """Return the text without a byte-order mark, and by default with universal newlines.

    `encoding` is --encoding, or empty for UTF-8 where no flag applies. `newline` is as in `open`.
    """
    remedy = (
        "Give its encoding, as in --encoding=cp1252 or utf-16" if encoding else "Save it as UTF-8"
    )
    problem = f"{path} is not {(encoding or 'utf-8').upper()} text"
    try:
        opener: Any = gzip.open if _is_gzipped(path) else open
        with opener(path, "rt", encoding=encoding or "utf-8", newline=newline) as file:
            text = file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a valid gzip file: {error}.") from None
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


def read_lines(path: Path, encoding: str) -> list[str]:
    """Return the lines up to the last nonblank one. Among LFs, a lone CR becomes a space.

    `splitlines` would also break at other separators inside a sentence.
    """
    text = read_text(path, encoding, newline="").rstrip()
    lines = text.split("\n" if "\n" in text else "\r")
    return [line.rstrip("\r").replace("\r", " ") for line in lines]


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files with these suffixes. Gzipped files count only if there are no others."""
    found = sorted(x for x in folder.glob("[!.~]*") if ending(x) in suffixes and x.is_file())
    found = [x for x in found if x.stem.lower() not in _NOTES]
    return [x for x in found if not _is_gzipped(x)] or found


def file_named(folder: Path, suffixes: Collection[str], words: Collection[str]) -> Path | None:
    """Return the file that has one of the words in its name, or None."""
    files = files_in(folder, suffixes)
    found = [x for x in files if set(words) & set(re.split(r"[\W_]", x.stem.lower()))]
    if len(found) > 1:
        raise UserError(
            f"{folder} has both {found[0].name} and {found[1].name}. Pass the files directly, as "
            "with --data and --validation_data."
        )
    return found[0] if found else None


def find_splits(
    data: Path, suffixes: Collection[str], or_named: Collection[str] = ()
) -> splits.Splits[Path]:
    """Find a folder's training and validation files by a word in their names, or its only file.

    Failing that, a file named with one of the words `or_named` is the training file.
    """
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if not data.is_dir():
        return splits.Splits(data, None)
    files, named = files_in(data, suffixes), functools.partial(file_named, data, suffixes)
    only = files[0] if len(files) == 1 else None
    if any(found := splits.find(named, whole=only, or_else=(splits.DEV, splits.TEST))):
        return found
    if training := named(or_named):
        return splits.Splits(training, None)
    endings = ", ".join(suffixes)
    raise UserError(f"{data} has no file with train or val in its name that ends in {endings}.")


def names_file(given: str) -> bool:
    """Return whether an input of `predict` is a file name rather than literal text."""
    path = os.path.expanduser(given)  # noqa: PTH111, since pathlib raises on some texts.
    if re.search(r"\.\w+$|/", given) and os.path.isfile(path):  # noqa: PTH113
        return True
    if re.fullmatch(
        r"(?!\w+://)\S+\.(csv|tsv|txt|jsonl?|conllu?|xlsx?|parquet)(\.gz)?", given, re.IGNORECASE
    ):
        raise UserError(f"{given} does not exist. To use it as literal text, put it in a file.")
    if given.encode(errors="ignore").decode() != given:
        raise UserError(f"The input {given!r} is not UTF-8 text.")
    return False


def numbered_lines(path: Path, encoding: str) -> list[tuple[int, str]]:
    """Return (line number, line) for each nonblank line."""
    lines = enumerate(read_lines(path, encoding), 1)
    return [(number, line) for number, line in lines if line.strip()]


def lines_of(path: Path, encoding: str) -> list[str]:
    return [line for _, line in numbered_lines(path, encoding)]
