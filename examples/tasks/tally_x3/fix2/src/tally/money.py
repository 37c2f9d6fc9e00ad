"""Amounts of money, kept in cents."""


def parse(text: str) -> int:
    dollars, _, cents = text.lstrip("$").partition(".")
    return int(dollars) * 100 + int(cents.ljust(2, "0"))


def show(cents: int) -> str:
    dollars, rest = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}${dollars}.{rest:02}"
