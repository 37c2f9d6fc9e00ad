"""Sharing a bill."""

from tally import money


def split(total: str, people: int) -> list:
    share = money.parse(total) // people
    return [money.show(share)] * people
