"""Lengths of time as people write them, such as 1h 30m."""

import re

SECONDS = {"h": 3600, "m": 60, "s": 1}
PART = re.compile(r"(\d+)([hms])")


def parse(text: str) -> int:
    """The number of seconds that the text stands for."""
    parts = PART.findall(text)
    if not parts or PART.sub("", text).strip():
        raise ValueError(f"not a length of time: {text!r}")
    total = 0
    for amount, unit in parts:
        total = int(amount) * SECONDS[unit]
    return total
