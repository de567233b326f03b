"""Finding the file that a cell of a label table names."""

import collections
import re
import unicodedata
import urllib.parse
from collections.abc import Collection

# Label Studio's full export keeps a file's address in an object, as a Hugging Face image does.
_IN_OBJECT = re.compile(r'\{.*?"(?:image|audio|path)":\s*"([^"]+)".*', re.DOTALL)
_UPLOAD_PREFIX = re.compile(r"(?:^|.*/)[0-9a-f]{8}-|.*\?d=")


def normalized(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").casefold()


def tails(path: str) -> list[str]:
    """Return `path` without ever more of its folders, which may be those of another machine."""
    parts = [x for x in path.strip().replace("\\", "/").split("/") if x not in ("", ".", "..")]
    return ["/".join(parts[n:]) for n in range(len(parts))]


def _key(name: str) -> str:
    """Leading zeros go, since spreadsheets drop them."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", normalized(name))


class FileIndex:
    """Looks up files by any suffix of their path, with or without the extension."""

    def __init__(self, files: Collection[str]) -> None:
        self._by_suffix = collections.defaultdict(list)
        for file in files:
            for key in {_key(x) for tail in tails(file) for x in (tail, tail.rpartition(".")[0])}:
                self._by_suffix[key].append(file)

    def find(self, cell: str) -> list[str]:
        """Return the files that `cell` names, as a path or as one of Label Studio's addresses."""
        if (found := self._find(cell)) or "/" not in cell:
            return found
        if match := _IN_OBJECT.fullmatch(cell):
            cell = re.sub(r"\\u([0-9a-f]{4})", lambda x: chr(int(x[1], 16)), match[1])
        path = urllib.parse.unquote(cell)
        return self._find(path) or self._find(_UPLOAD_PREFIX.sub("", path, count=1))

    def _find(self, path: str) -> list[str]:
        return next(filter(None, (self._by_suffix.get(_key(x)) for x in tails(path))), [])
