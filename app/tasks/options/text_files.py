"""The flags of the tasks that read text files."""

import dataclasses

from hornwork.flags.fields import LATER, FlagError, Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoding(Flags):
    encoding: str = flag("utf-8", "The text files' encoding, such as cp1252.", also_for=LATER)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(self.encoding)
        except (LookupError, UnicodeError):
            raise FlagError(f"--encoding={self.encoding} is not a text encoding.") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class BadRows(Flags):
    skip_bad_rows: bool = flag(
        False, "Skip and count rows with missing or extra cells.", also_for=LATER
    )
