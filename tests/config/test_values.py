"""Durations, sizes, run data and the host's zone."""

import json
import time
from datetime import datetime, timedelta

import pytest

from schedd.config.data import MAX_BYTES, check_data, encode_data
from schedd.config.zones import host_zone
from schedd.errors import ScheddError
from schedd.units import parse_duration, parse_size


def test_durations():
    cases = {"90s": 90, "1h 30m": 5400, "1.5H": 5400, "2 weeks": 1209600, "250ms": 0.25, 7: 7}
    assert {text: parse_duration(text) for text in cases} == cases


@pytest.mark.parametrize(
    "value", ["", "h", "1h30", "1,5h", "-5s", -1, "1M", "1 month", "1:30", None]
)
def test_unclear_durations(value):
    with pytest.raises(ValueError, match="expected"):
        parse_duration(value)


def test_sizes():
    cases = {"10MB": 10**7, "10 mb": 10**7, "1.5GiB": 3 * 2**29, "4K": 4096, "12": 12, 5: 5}
    assert {text: parse_size(text) for text in cases} == cases


@pytest.mark.parametrize("value", ["", "MB", "1,000MB", "1MB 2kB", "1XB", -1, True, float("inf")])
def test_unclear_sizes(value):
    with pytest.raises(ValueError, match="expected"):
        parse_size(value)


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_data_within_the_limits():
    assert encode_data({"a": [1, None, "é"]}) == '{"a":[1,null,"é"]}'
    for value in (nested(64), "[" * 200, [{}] * 200, "x" * (MAX_BYTES - 2)):
        check_data(text := encode_data(value))
        assert json.loads(text) == value


def test_data_that_cannot_be_encoded():
    loop = []
    loop.append(loop)
    for value in (nested(65), loop, float("nan"), {1}, b"", "\udcff", "é" * (MAX_BYTES // 2)):
        with pytest.raises(ScheddError):
            encode_data(value)


def test_text_that_is_no_data():
    deep = ["[" * 65 + "]" * 65, "[" * 100_000]
    for text in ("", "{'a': 1}", "NaN", "[1e999]", "1 2", "9" * 5000, " " * MAX_BYTES + "1", *deep):
        with pytest.raises(ScheddError):
            check_data(text)


@pytest.mark.parametrize(
    ("variable", "hours"),
    [
        ("Asia/Tokyo", 9),
        (":/usr/share/zoneinfo/Asia/Tokyo", 9),
        ("JST-9", 9),
        ("", 0),
        ("No/Such", 0),
    ],
)
def test_the_host_zone_follows_tz(variable, hours):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", variable)
            host_zone.cache_clear()
            assert datetime(2027, 1, 1, tzinfo=host_zone()).utcoffset() == timedelta(hours=hours)
    finally:
        host_zone.cache_clear()
        time.tzset()
