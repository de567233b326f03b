"""Text files, and which of them in a folder are for training and for validation."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from hornwork.core.errors import UserError
from hornwork.data import shard_sets, splits

_NOTES = ("readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict")
# As in train_1.csv, train.part2.csv, train-00000-of-00003-1f2e.parquet and Spark's part-00000-1f2e.
_SHARD = re.compile(
    r"(?P<start>(.*?[\W_])??(train|training|val|valid|validation|dev|test|part|shard|chunk)?)"
    r"(?P<number>\d+)(?P<end>-of-\d+.*|-[\da-f]{8}-.*|[\W_]\D*)",
    re.IGNORECASE,
)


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


def _words(name: str) -> set[str]:
    return {*re.split(r"[\W_]", name.lower()), *re.findall(r"^[a-z]+(?=\d+$)", name.lower())}


def _set_name(path: Path) -> str:
    """Return a name that the files of one numbered set share."""
    match = _SHARD.fullmatch(path.name)
    if not match:
        return path.name
    return f"{match['start']}#{ending(path) if re.search(r'[0-9]', match['end']) else match['end']}"


def _is_split_folder(folder: Path) -> bool:
    return folder.stem.lower().removeprefix("split=") in splits.SPLIT_NAMES


def is_test(path: Path) -> bool:
    """Return whether the file's name, or else its folder's, makes it part of a test split."""
    in_folder = path.parent.name if _is_split_folder(path.parent) else ""
    return splits.split_of(f"{path.stem}/{in_folder}/") == "test"


def shards_of(first: Path, data: Path) -> list[Path]:
    """Return in order all files of a split, given the one that `find_splits` found in `data`."""
    if first == data:
        return [first]
    files = files_in(first.parent, [ending(first)])
    is_named = not _words(first.stem).isdisjoint(splits.SPLIT_NAMES)
    if is_named or not _is_split_folder(first.parent):
        files = [x for x in files if _set_name(x) == _set_name(first)]
    shard_sets.check_complete(files)
    matches = {x: _SHARD.fullmatch(x.name) for x in files}
    numbers = {x: int(match["number"]) for x, match in matches.items() if match}
    if len(set(map(_set_name, files))) == 1 < len(files):
        lowest = min(numbers.values())  # A set starts at 0 or 1, unless its numbers are years.
        start = lowest if 1900 < lowest < 2100 else min(lowest, 1)
        if missing := set(range(start, start + len(files))) - set(numbers.values()):
            raise UserError(
                f"{first.parent} has {files[0].name} and {files[1].name}, but no such file with "
                f"the number {min(missing)}. Add it, or pass one file directly."
            )
    return sorted(files, key=lambda x: (_set_name(x), numbers.get(x, 0))) or [first]


def file_named(folder: Path, suffixes: Collection[str], words: Collection[str]) -> Path | None:
    """Return the file that has one of the words in its name, or None."""
    return _one([x for x in files_in(folder, suffixes) if set(words) & _words(x.stem)], str)


def _one(files: list[Path], kind: Callable[[Path], str]) -> Path | None:
    """Return the first file, if all are of one `kind`."""
    if others := [x for x in files if kind(x) != kind(files[0])]:
        raise UserError(
            f"{files[0].parent} has both {files[0].name} and {others[0].name}. Pass the files "
            "directly, as with --data and --validation_data."
        )
    return files[0] if files else None


def _splits_in(folder: Path, suffixes: Collection[str]) -> splits.Splits[Path]:
    files = files_in(folder, suffixes)
    only = files[0] if len(set(map(_set_name, files))) == 1 else None
    subfolders = [x for x in sorted(folder.glob("[!.~]*/")) if _is_split_folder(x)]
    if only or any(_words(x.stem) & set(splits.TRAIN) for x in files):
        subfolders = []  # Beside the training file, a folder named test may be anything.

    def named(words: Collection[str]) -> Path | None:
        inside = (files_in(x, suffixes) for x in subfolders if set(words) & _words(x.name))
        beside = [x for x in files if set(words) & _words(x.stem)]
        return _one(beside, _set_name) or _one([x for y in inside for x in y], ending)

    return splits.find(named, whole=only, or_else=(splits.DEV, splits.TEST))


def find_splits(
    data: Path, suffixes: Collection[str], or_named: Collection[str] = ()
) -> splits.Splits[Path]:
    """Find a folder's training and validation splits by a word in their names, or its only file.

    Failing that, a file named with one of the words `or_named` is the training file, or the splits
    are in one subfolder, as in a Hugging Face repository. `shards_of` gives a split's other files.
    """
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    if not data.is_dir():
        return splits.Splits(data, None)
    if any(found := _splits_in(data, suffixes)):
        return found
    files = [x for x in files_in(data, suffixes) if set(or_named) & _words(x.stem)]
    if training := _one(files, _set_name):
        return splits.Splits(training, None)
    below = {x: _splits_in(x, suffixes) for x in sorted(data.glob("[!.~]*/"))}
    firsts = {x: found.training.relative_to(x) for x, found in below.items() if found.training}
    names = [
        x for x, y in firsts.items() if x.name == "data" or splits.split_of(f"{y}/") == "train"
    ]
    if names[1:]:
        raise UserError(f"Both {names[0]} and {names[1]} hold a data set. Give one as --data.")
    if names:
        return below[names[0]]
    endings = ", ".join(suffixes)
    raise UserError(f"{data} has no file with train or val in its name that ends in {endings}.")


class Verbatim(str):
    """An input of `predict` that is the text itself, even if a file has that name."""

    __slots__ = ()


def names_file(given: str) -> bool:
    """Return whether an input of `predict` is a file name rather than literal text."""
    if isinstance(given, Verbatim):
        return False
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
