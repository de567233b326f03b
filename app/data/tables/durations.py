"""Parsing of durations as seconds: 3 days 04:00:00, 36:15, 1h 30m and ISO 8601's P3DT4H."""

import re

_UNITS = {
    "weeks?|wks?|w": 604_800,
    "days?|d": 86_400,
    "hours?|hrs?|h": 3600,
    "minutes?|mins?|m": 60,
    "seconds?|secs?|s": 1,
    "ms": 1e-3,
    "[uµ]s": 1e-6,
}
_AMOUNT = r"(\d{1,15}(?:\.\d+)?)"
_WORDS = re.compile(
    "(-?)"
    + "".join(rf"(?:{_AMOUNT} ?(?:{unit}),? ?)?" for unit in _UNITS)
    + r"(?:(\+?)(\d{1,15}):([0-5]\d)(?::([0-5]\d))?(\.\d+)?)?"
)
_ISO = re.compile(
    rf"(-?)P(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_DOTNET_DAYS = re.compile(r"^(-?\d+)\.(?=\d\d:\d\d:\d\d)")


def seconds(cell: str) -> float | None:
    """Parse a cell, or return None. 36:15 is hours and minutes, and 1:23.4 minutes and seconds."""
    if match := _ISO.fullmatch(cell):
        sign, *amounts = match.groups()
        plus = first = None
    elif match := _WORDS.fullmatch(_DOTNET_DAYS.sub(r"\1d ", cell) if ":" in cell else cell):
        sign, *amounts, plus, first, second, third, fraction = match.groups()
    if not match or not (first or any(amounts)):
        return None
    total = sum(float(x) * size for x, size in zip(amounts, _UNITS.values(), strict=False) if x)
    clock = 0.0
    if first:
        clock = 60 * int(first) + int(second)
        clock = clock if fraction and not third else 60 * clock + int(third or 0)
        clock += float(fraction or 0)
    # pandas and Python write minus one hour as "-1 days +23:00:00" and "-1 day, 23:00:00".
    if sign and (plus or (first and "," in cell)):
        return clock - total
    return -(total + clock) if sign else total + clock
