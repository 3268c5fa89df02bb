"""Arguments and results on their way through JSON."""

import enum
import json
from collections import OrderedDict
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from inspect import signature
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedd import CannotRun, InvalidRequest
from schedd.tasks import calls

BERLIN = ZoneInfo("Europe/Berlin")
NOTHING = object()

zones = st.sampled_from([None, UTC, BERLIN, timezone(timedelta(hours=-3, minutes=-30))])
keys = st.sampled_from(["$date", "$dict", "$tuple", "$ref", "a", 1, None, (1, 2), date.min])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("a$é\0😀")
    | st.dates()
    | st.datetimes(timezones=zones)
    | st.times(timezones=zones)
    | st.timedeltas()
    | st.decimals()
    | st.uuids(),
    lambda part: st.lists(part) | st.lists(part).map(tuple) | st.dictionaries(keys, part),
    max_leaves=8,
)


def binder(function):
    return calls.Binder(signature(function))


def data_of(function, *args, is_unique=False, **kwargs):
    return json.loads(binder(function).write("f", args, kwargs, is_unique))


def arrived(value):
    def function(value): ...

    return binder(function).read(data_of(function, value)).args[0]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(values)
def test_a_value_arrives_as_it_was_sent(value):
    assert repr(arrived(value)) == repr(value)


def test_the_repeated_hour_keeps_its_two_instants():
    first, second = (datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN, fold=n) for n in (0, 1))
    assert arrived(second).timestamp() - arrived(first).timestamp() == 3600


class Size(enum.IntEnum):
    SMALL = 1


class Shifting(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1)


def circle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"lines": [1, {2}]}, r"value\['lines'\]\[1\] is of the type set"),
        (b"x", "value is of the type bytes"),
        (Size.SMALL, "type Size"),
        (OrderedDict(), "type OrderedDict"),
        ({Size.SMALL: 1}, "has a key that is of the type Size"),
        ([float("nan")], r"value\[0\] is nan"),
        (datetime(2027, 1, 1, tzinfo=Shifting()), "zone of the type Shifting"),
        (circle(), "holds itself"),
        ("x" * 2**20, "the limit is 1 MiB"),
    ],
    ids=range(9),
)
def test_what_would_not_arrive_is_refused_by_name(value, cause):
    with pytest.raises(InvalidRequest, match=cause):
        arrived(value)


def test_equal_calls_have_equal_data_however_they_are_spelled():
    def function(a, b=2, *, c=NOTHING, d=None): ...

    spellings = [
        data_of(function, {1: 1, 2: 2}, is_unique=True),
        data_of(function, {2: 2, 1: 1}, 2, is_unique=True),
        data_of(function, d=None, b=2, a={1: 1, 2: 2}, is_unique=True),
    ]
    assert spellings == [spellings[0]] * 3
    assert data_of(function, {1: 1, 2: 2}, 3, is_unique=True) != spellings[0]


@pytest.mark.parametrize("is_unique", [False, True])
@pytest.mark.parametrize(
    ("args", "kwargs"), [((1,), {}), ((1, 2, 3, 4, 5), {"e": 6, "z": 7}), ((1,), {"a": 2, "d": 3})]
)
def test_every_kind_of_parameter_gets_its_own_argument(args, kwargs, is_unique):
    def function(a, b=NOTHING, c=0, /, d=0, *rest, e=0, **more):
        return locals()

    bound = binder(function).read(data_of(function, *args, is_unique=is_unique, **kwargs))
    assert function(*bound.args, **bound.kwargs) == function(*args, **kwargs)


def test_calls_of_one_shape_keep_their_own_values_and_those_of_another_are_matched_anew():
    def function(a, b=0, *rest, c=0):
        return locals()

    one = binder(function)
    shapes = [(1, ""), (2, ""), (4, "c"), (1, "bc"), (1, "cb"), (0, "ca")]
    for base, (count, names) in enumerate(shapes * 2):
        args = tuple(range(10 * base, 10 * base + count))
        kwargs = {name: f"{name}{base}" for name in names}
        bound = one.read(json.loads(one.write("f", args, kwargs, False)))
        assert function(*bound.args, **bound.kwargs) == function(*args, **kwargs)
    with pytest.raises(TypeError, match="multiple values"):
        one.write("f", (1,), {"a": 2}, False)


def test_a_deploy_may_reorder_parameters():
    data = data_of(lambda price, count: None, Decimal("1.10"), 3)
    assert binder(lambda count, price, new=0: None).read(data).args == (
        3,
        Decimal("1.10"),
    )


@pytest.mark.parametrize(
    "bad",
    [{"$date": 5}, {"$time": "x"}, {"$decimal": "x"}, {"$dict": [[[], 1]]}, {"$timedelta": [1e99]}],
)
def test_a_tag_that_was_typed_wrongly_fails_the_run(bad):
    with pytest.raises(CannotRun, match="cannot be read"):
        binder(lambda value: None).read({"task": "f", "args": [bad]})


def test_the_stored_form_stays_readable():
    stored = [{"$datetime": "2027-03-01T09:00:00+01:00[Europe/Berlin]"}, {"$time": "09:00:00"}]
    bound = binder(lambda *values: None).read({"task": "f", "args": stored})
    assert bound.args == (datetime(2027, 3, 1, 9, tzinfo=BERLIN), time(9))


def test_a_default_that_cannot_be_sent_does_not_make_equal_calls_differ():
    def function(sentinel=print, /, *, table): ...

    one, other = (
        data_of(function, table=it, is_unique=True) for it in ({1: 1, 2: 2}, {2: 2, 1: 1})
    )
    assert one == other
