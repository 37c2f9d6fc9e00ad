from stock import OutOfStock
from tests.support import ShelfCase


class TestShelf(ShelfCase):
    def test_reserving_takes_from_what_is_available(self):
        self.shelf.reserve("nail", 4)
        self.check_available(6)

    def test_too_much_cannot_be_reserved(self):
        with self.assertRaises(OutOfStock):
            self.shelf.reserve("nail", 11)

    def test_the_last_one_can_be_reserved(self):
        self.shelf.reserve("nail", 10)
        self.check_available(0)
