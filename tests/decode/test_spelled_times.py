"""Times that are parsed a day at a time must equal those that dateutil parses one by one."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlprep.pipelines.decode import spelled_times
from rlprep.pipelines.decode.spelled_times import parse_time, parse_times

DAYS = ["%d %b %Y ", "%m/%d/%Y ", "%d.%m.%y ", "%Y%m%dT", "%a, %d %B %Y at ", "%a %b %d ", "%b %Y ", "%Y/%m/%d", ""]
ENDINGS = [
    "", " AM", "pm", " p.m.", " P", "Z", " UTC", " +0530", "-08:00", " GMT+0100 (Central European Standard Time)",
    " EST", " 2026", " 14 Mar 2026", " 3 pm", " 5h", " 30s", " 11:15", ",5", ".5", " PM +01:00", " am pm", " x" * 45,
]  # fmt: skip
CLOCKS = st.builds(
    "{}:{:02}{}".format,
    st.sampled_from(["0", "00", "1", "09", "11", "12", "13", "23", "24"]),
    st.integers(0, 60),
    st.sampled_from(["", ":00", ":07", ":59", ":60", ":7", ":30.5", ":30.000001", ":30.123456789", ":30.1234567891"]),
)
DATES = st.builds(datetime.strftime, st.datetimes(), st.sampled_from(DAYS))
NOISE = st.text("0123 :.,/-+TZapmhs", max_size=4)
TEXTS = st.tuples(DATES | NOISE, CLOCKS, st.sampled_from(ENDINGS) | NOISE).map("".join)


def parsed(texts, day_first=False):
    zoned, local = parse_times(pa.array(texts, pa.string()), day_first)
    zoned = zoned.cast(pa.timestamp("us")).to_pylist()
    return [one.replace(tzinfo=UTC) if one else other for one, other in zip(zoned, local.to_pylist(), strict=True)]


@settings(max_examples=40, deadline=None)
@given(st.lists(TEXTS | st.none(), min_size=5), st.booleans())
def test_each_time_is_what_dateutil_gives_for_it_alone(texts, day_first):
    assert parsed(texts, day_first) == [text and parse_time(text, day_first) for text in texts]


@pytest.mark.parametrize("pattern", ["%d %b %Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%a %b %d %H:%M:%S.%f %Y"])
def test_a_day_is_parsed_once_however_many_times_it_has(monkeypatch, pattern):
    asked = []
    monkeypatch.setattr(spelled_times, "parse_time", lambda *given: asked.append(given) or parse_time(*given))
    times = [datetime(2026, 3, 14, hour, minute, 7) for hour in range(24) for minute in range(60)]
    assert parsed([each.strftime(pattern) for each in times]) == times
    assert len(asked) <= 4


def test_an_unknown_zone_is_no_time():
    assert parsed(["14 Mar 2026 09:30 XYZ", "14 Mar 2026 09:30 -0100"]) == [
        None,
        datetime(2026, 3, 14, 10, 30, tzinfo=UTC),
    ]
