import pytest

from spans import parse


def test_one_unit():
    assert parse("2m") == 120


def test_other_words_are_refused():
    with pytest.raises(ValueError):
        parse("2m or so")


@pytest.mark.parametrize("text, seconds", [("1h 30m", 5400), ("1m1s", 61)])
def test_units_add_up(text, seconds):
    assert parse(text) == seconds
