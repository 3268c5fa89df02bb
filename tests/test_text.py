import pytest

from schedd.text import abridged, printable_lines, size


@pytest.mark.parametrize(
    ("count", "text"),
    [(999, "999B"), (1000, "1kB"), (999_400, "999kB"), (999_600, "1MB"), (999_900_000, "1.0GB")],
)
def test_a_size_just_below_the_next_unit_is_shown_in_that_unit(count, text):
    assert size(count) == text


def test_a_long_list_ends_in_a_count():
    assert abridged(["a", "b"], 2) == "a, b"
    assert abridged(["a"] * 1202, 2) == "a, a and 1,200 more"


def test_only_line_breaks_stay_as_they_are():
    assert printable_lines("a\x1b\nb\r") == "a\\x1b\nb\\r"
