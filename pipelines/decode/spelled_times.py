"""This parses times that are not in ISO 8601, such as 14 Mar 2026 9:30 PM.

dateutil understands nearly any spelling, but takes 0.1 ms for each value. So it is asked only about each distinct text
around the clock, which most often is the day, and the clock is added by arithmetic.
"""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep
from rlprep.pipelines.kernels.segments import Ints, is_valid, to_numpy
from rlprep.schemas.spec import microseconds

NUMBERED_DATE = r"^(?P<first>\d{1,2})[/.-](?P<second>\d{1,2})[/.-]\d{2}"
_CLOCK_PARTS = r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{1,9}))?)?"
_AROUND_CLOCK = rf"^(?P<before>[^:]*[ T]|){_CLOCK_PARTS}(?P<after>[ A-Za-z+-].*|)$"
_MERIDIEM = re.compile(r" *[ap]\.?m\b", re.IGNORECASE)
_LONGEST = 100
_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_NO_TIME, _LOCAL, _ZONED = range(3)


def parse_times(text: pa.Array, day_first: bool) -> tuple[pa.Array, pa.Array]:
    """Return what `parse_time` gives for each value: UTC microseconds if it names a zone, and else its local time."""
    micros, kinds = _by_day(text, day_first)
    if (rest := (kinds == _NO_TIME) & is_valid(text)).any():
        encoded = keep(text, rest).dictionary_encode()
        each = np.array([_as_numbers(parse_time(value, day_first)) for value in encoded.dictionary.to_pylist()])
        micros[rest], kinds[rest] = each[to_numpy(encoded.indices)].T
    return pa.array(micros, mask=kinds != _ZONED), pa.array(micros, pa.timestamp("us"), mask=kinds != _LOCAL)


def parse_time(text: str, day_first: bool) -> datetime | None:
    """Return the time that a text spells, or None unless it has a whole date and no zone or a known one."""
    from dateutil import parser  # most logs never need it

    if re.fullmatch(r"\d+\.\d+\.\d", text):  # a version, which dateutil would take for a date
        return None
    day_first = day_first and bool(re.match(NUMBERED_DATE, text))
    # dateutil reads GMT+0100 as an hour behind. JavaScript, which writes it, adds the zone's name in brackets.
    text = re.sub(r"(?:GMT|UTC)([+-][\d:]+)(?: \(.*)?", r"\1", text[:_LONGEST])
    try:
        # A part that the text lacks is taken from the default, and so differs between the two.
        bare = parser.parse(text, dayfirst=day_first, default=datetime(2004, 3, 2), tzinfos=_refuse_unknown_zone)
        whole = parser.parse(text, dayfirst=day_first, default=datetime(2000, 1, 1))
        if whole.replace(tzinfo=None) != bare:
            return None
        return whole.astimezone(UTC) if whole.tzinfo else whole
    except (ValueError, ArithmeticError):
        return None


def _refuse_unknown_zone(name: str | None, offset: int | None) -> None:
    """Raise for a zone that dateutil would only warn of, since a thread cannot safely catch warnings."""
    if name and offset is None and name not in time.tzname:
        raise ValueError(name)


def _as_numbers(parsed: datetime | None) -> tuple[int, int]:
    if parsed is None:
        return 0, _NO_TIME
    return microseconds(parsed.replace(tzinfo=UTC)), _ZONED if parsed.tzinfo else _LOCAL


def _by_day(text: pa.Array, day_first: bool) -> tuple[Ints, Ints]:
    """Return the microseconds and the kind of each value that is a day with a plain clock, and `_NO_TIME` elsewhere."""
    micros, kinds = np.zeros(len(text), np.int64), np.full(len(text), _NO_TIME)
    parts = pc.extract_regex(text, _AROUND_CLOCK)
    if not (has_clock := is_valid(parts)).any():
        return micros, kinds
    before, hour, minute, second, fraction, after = keep(parts, has_clock).flatten()
    days = pc.binary_join_element_wise(before, after, pa.scalar(":", text.type)).dictionary_encode()
    starts = np.array([_day_start(each, day_first) for each in days.dictionary.to_pylist()])
    start, kind, day_hours = starts[to_numpy(days.indices)].T
    hours = _number(hour, 1)
    seconds = hours % day_hours * 3600 + _number(minute, 1) * 60 + _number(second, 1)
    micros[has_clock] = start + seconds * _SECOND + _number(fraction, 9) // 1000
    kinds[has_clock] = np.where(hours <= day_hours, kind, _NO_TIME)
    return micros, kinds


def _number(digits: pa.Array, width: int) -> Ints:
    """Read digits that are padded on the right with zeros, so that none at all are 0."""
    return to_numpy(pc.ascii_rpad(digits, width, "0").cast(pa.int64()))


@lru_cache(1 << 16)
def _day_start(around_clock: str, day_first: bool) -> tuple[int, int, int]:
    """Return the time and its kind where a clock of 0:00 stands at the first colon, and the hours on that clock.

    The last reading of the clock is parsed too. If it lies as far ahead as it should, the clock means what it seems to.
    """
    before, _, after = around_clock.partition(":")
    hours = 12 if _MERIDIEM.match(after) else 24
    texts = [f"{before}{clock}{after}" for clock in ("00:00:00", f"{hours - 1}:59:59.999999999")]
    (first, kind), last = (_as_numbers(parse_time(text, day_first)) for text in texts)
    is_plain = len(texts[1]) <= _LONGEST and last == (first + hours * _HOUR - 1, kind)
    return first, kind if is_plain else _NO_TIME, hours
