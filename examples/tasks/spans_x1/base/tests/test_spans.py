import pytest

from spans import parse


def test_one_unit():
    assert parse("2m") == 120


def test_other_words_are_refused():
    with pytest.raises(ValueError):
        parse("2m or so")
