"""Sharing a bill."""

from tally import money


def split(total: str, people: int) -> list:
    share, left_over = divmod(money.parse(total), people)
    return [money.show(share + (person < left_over)) for person in range(people)]
