import pytest

from tally import bill, money


@pytest.mark.parametrize("text, cents", [("$12", 1200), ("$0.05", 5), ("$1.5", 150)])
def test_parse(text, cents):
    assert money.parse(text) == cents


def test_an_even_split():
    assert bill.split("$9", 3) == ["$3.00"] * 3


def test_a_debt_is_shown_with_its_sign():
    assert money.show(-150) == "-$1.50"
