"""Parallel text: two files whose lines are translations of each other."""

from itertools import zip_longest
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data.bad_rows import handle_bad_rows
from hornwork.data.text import text_files


def other_side(source: Path, ending: str) -> Path:
    """Return the path of `source` with the extension `ending`, gzipped if `source` is."""
    plain = source.with_suffix("") if source.suffix.lower() == ".gz" else source
    name = plain.with_suffix(f".{ending.lstrip('.')}").name
    return source.with_name(name + source.name.removeprefix(plain.name))


def read_pairs(source: Path, target: Path, encoding: str, skips: bool) -> list[list[str]]:
    """Return the [source, target] line pairs, skipping lines that are blank in both files."""
    sides = [text_files.read_lines(x, encoding) for x in (source, target)]
    if len(sides[0]) != len(sides[1]):
        counts = [
            text_files.read_text(x, encoding, newline="").count("\n") for x in (source, target)
        ]
        # The files still align if one merely ends in blank lines.
        if counts[0] != counts[1] or min(counts) < max(map(len, sides)):
            filled = [[x for x in lines if x.strip()] for lines in sides]
            if not len(filled[0]) == len(filled[1]) == min(map(len, sides)):
                raise UserError(
                    f"{source} has {len(sides[0]):,} lines, but {target} has {len(sides[1]):,}."
                )
            sides = filled  # Only the longer file has blank lines, and they are its excess.
    pairs, problems = [[x.strip(), y.strip()] for x, y in zip_longest(*sides, fillvalue="")], []
    for line, pair in enumerate(pairs, 1):
        if any(pair) and not all(pair):
            blank, other = (target, source) if pair[0] else (source, target)
            problems.append(f"{blank}, line {line}: it is blank, but {other.name} has text there.")
    handle_bad_rows(problems, skips)
    return [pair for pair in pairs if all(pair)]
