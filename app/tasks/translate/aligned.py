"""Two files whose lines translate each other."""

from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data.text import text_files


def read_pairs(source: Path, target: Path, encoding: str) -> list[list[str]]:
    """Lines that are blank in both are passed over."""
    sides = [text_files.read_text(x, encoding).rstrip().split("\n") for x in (source, target)]
    if len(sides[0]) != len(sides[1]):
        raise UserError(
            f"{source} has {len(sides[0]):,} lines, but {target} has {len(sides[1]):,}."
        )
    pairs = [[x.strip(), y.strip()] for x, y in zip(*sides, strict=True)]
    for line, pair in enumerate(pairs, 1):
        if any(pair) and not all(pair):
            blank, other = (target, source) if pair[0] else (source, target)
            raise UserError(f"{blank}, line {line}: it is blank, but not so in {other.name}.")
    return [pair for pair in pairs if all(pair)]
