"""What a shop has, and what it has promised."""

from collections import Counter


class OutOfStock(Exception):
    pass


class Shelf:
    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self._reserved: Counter[str] = Counter()

    def receive(self, item: str, amount: int) -> None:
        self._held[item] += amount

    def available(self, item: str) -> int:
        return self._held[item] - self._reserved[item]

    def reserve(self, item: str, amount: int) -> None:
        if amount > self.available(item):
            raise OutOfStock(item)
        self._reserved[item] += amount

    def ship(self, item: str, amount: int) -> None:
        """Sends off what was reserved."""
        self._held[item] -= amount
        self._reserved[item] -= amount
