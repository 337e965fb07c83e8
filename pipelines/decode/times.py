"""Instants, however they were spelled, as UTC microseconds."""

import re
import warnings
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser, tz

from rlprep.arrays import keep, take, without_nulls
from rlprep.pipelines.decode.columns import CellError, Column, is_text
from rlprep.pipelines.decode.scalars import cell, matches, numbers, scalars, texts
from rlprep.pipelines.kernels.segments import is_valid, to_numpy
from rlprep.schemas.spec import Input, microseconds

_NUMBERED_DATE = r"^(?P<first>\d{1,2})[/.-](?P<second>\d{1,2})[/.-]\d{2}"
_ANY_DIGITS = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"


def holds_times(column: Column, name: str) -> bool:
    """Whether most values are dates or times rather than numbers."""
    array = scalars(column, name)
    if not is_text(array.type) and not pa.types.is_floating(array.type):
        return bool(pa.types.is_timestamp(array.type) or pa.types.is_date(array.type))
    text = without_nulls(array).slice(0, 200)
    text = without_nulls(texts(text if is_text(text.type) else text.cast(pa.string()), name, untyped=True))
    is_number = matches(text, _ANY_DIGITS)
    seconds = numbers(keep(text, is_number), name).values
    if len(seconds) * 2 > len(text):  # as time.time() gives them
        return bool(np.median(seconds) > 1e8 and (seconds[np.isfinite(seconds)] % 1).any())
    return sum(_parse(value, True, "UTC") is not None for value in keep(text, ~is_number).to_pylist()) * 2 > len(text)


def holds_compact_dates(column: Column, name: str) -> bool:
    return _is_compact(texts(column, name, untyped=True))


def instants(column: Column, name: str, options: Input) -> pa.Array:
    """Null where a value is not a time. A number counts seconds, milli-, micro- or nanoseconds, by its size."""
    array = scalars(column, name)
    if is_text(array.type):
        array = texts(array, name, untyped=True)
        if matches(array, _ANY_DIGITS).sum() < len(array) - array.null_count or _is_compact(array):
            return _from_text(array, name, options)
    elif pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _from_timestamps(array, options)
    elif pa.types.is_integer(array.type) and _is_compact(array.slice(0, 100).cast(pa.string())):
        return _from_text(array.cast(pa.string()), name, options)
    return _from_epochs(array, name)


def _is_compact(text: pa.Array) -> bool:
    """20260301 is a date, not a second in 1970."""
    return 0 < matches(text, _COMPACT_DATE).sum() == len(text) - text.null_count


def _from_timestamps(array: pa.Array, options: Input) -> pa.Array:
    zone = getattr(array.type, "tz", None)
    array = array.cast(pa.timestamp("us", zone), safe=False)
    if zone is None and options.timezone != "UTC":
        array = pc.assume_timezone(array, options.timezone, ambiguous="earliest", nonexistent="latest")
    return array.cast(pa.int64())


def _from_epochs(array: pa.Array, name: str) -> pa.Array:
    values = numbers(array, name).values
    size = np.abs(values)
    scale = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    valid = size < 1e20
    return pa.array(np.where(valid, np.round(values * scale), 0).astype(np.int64), mask=~valid)


def _from_text(text: pa.Array, name: str, options: Input) -> pa.Array:
    text = pc.replace_substring_regex(text, r"(:\d\d(?:\.\d+)?) UTC$", r"\1Z")  # as BigQuery writes it
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        try:
            return _from_timestamps(text.cast(kind), options)
        except pa.ArrowInvalid:
            continue
    day_first = _day_first(text, name) if options.day_first is None else options.day_first
    encoded = text.dictionary_encode()
    spellings = encoded.dictionary
    parsed = pa.array([_parse(value, day_first, options.timezone) for value in spellings.to_pylist()], pa.int64())
    is_epoch = matches(spellings, _ANY_DIGITS) & ~matches(spellings, _COMPACT_DATE)
    return take(pc.if_else(is_epoch, _from_epochs(spellings, name), parsed), encoded.indices)


def _day_first(text: pa.Array, name: str) -> bool:
    parts = pc.extract_regex(text, _NUMBERED_DATE)
    first, second = (to_numpy(part.cast(pa.int64()), 0) for part in parts.flatten())
    day_leads, month_leads = (first > 12).any(), (second > 12).any()
    if day_leads == month_leads and (unclear := is_valid(parts) & (first != second)).any():
        row = int(unclear.argmax())
        raise CellError(
            row,
            f'"{name}" is {cell(text, row)}, and either number could be the day.\nSet input.day_first: true or false.',
        )
    return bool(day_leads)


def _parse(text: str, day_first: bool, zone: str) -> int | None:
    if re.fullmatch(r"\d+\.\d+\.\d", text):  # a version, which dateutil would take for a date
        return None
    day_first = day_first and bool(re.match(_NUMBERED_DATE, text))
    # dateutil reads GMT+0100 as an hour behind. JavaScript, which writes it, adds the zone's name in brackets.
    text = re.sub(r"(?:GMT|UTC)([+-][\d:]+)(?: \(.*)?", r"\1", text[:100])
    with warnings.catch_warnings(action="error"):  # dateutil only warns of a zone that it does not know
        try:
            # A part that the text lacks is taken from the default, and so differs between the two.
            one, other = (
                parser.parse(text, dayfirst=day_first, default=default)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
            )
            return microseconds(one.replace(tzinfo=one.tzinfo or tz.gettz(zone))) if one == other else None
        except (ValueError, ArithmeticError, Warning):
            return None
