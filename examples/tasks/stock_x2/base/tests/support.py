import unittest

from stock import Shelf


class ShelfCase(unittest.TestCase):
    def setUp(self):
        self.shelf = Shelf()
        self.shelf.receive("nail", 10)

    def check_available(self, amount):
        self.assertEqual(self.shelf.available("nail"), amount)
