"""Amounts of money, kept in cents."""


def parse(text: str) -> int:
    dollars, _, cents = text.lstrip("$").partition(".")
    return int(dollars) * 100 + int(cents.ljust(2, "0"))


def show(cents: int) -> str:
    return f"${cents // 100}.{cents % 100:02}"
