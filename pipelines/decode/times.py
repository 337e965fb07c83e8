"""This reads instants as UTC microseconds, however they were spelled."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlprep.arrays import keep, without_nulls
from rlprep.pipelines.decode.columns import CellError, Column, is_text
from rlprep.pipelines.decode.scalars import cell, integers, nulled, numbers, scalars, texts
from rlprep.pipelines.decode.spelled_times import NUMBERED_DATE, parse_time, parse_times
from rlprep.pipelines.kernels.segments import Flags, Ints, is_valid, matches, to_numpy
from rlprep.schemas.spec import Input

_ANY_DIGITS = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
_FRACTION = r"^\s*[+-]?\d*([.,]\d+([eE][+-]?\d+)?|[eE]-\d+)\s*$"
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"


def holds_times(column: Column, name: str) -> bool:
    """Return whether most values are dates or times rather than numbers."""
    array = scalars(column, name)
    if not is_text(array.type) and not pa.types.is_floating(array.type):
        return bool(pa.types.is_timestamp(array.type) or pa.types.is_date(array.type))
    text = without_nulls(array).slice(0, 200)
    text = without_nulls(texts(text if is_text(text.type) else text.cast(pa.string()), name, untyped=True))
    is_number = matches(text, _ANY_DIGITS)
    seconds = numbers(keep(text, is_number), name).values
    if len(seconds) * 2 > len(text):  # as time.time() gives them
        return bool(
            np.median(seconds) > 1e8
            and ((seconds[np.isfinite(seconds)] % 1).any() or matches(text, r"^\d+\.0{6}0*[1-9]").any())
        )
    return sum(parse_time(value, True) is not None for value in keep(text, ~is_number).to_pylist()) * 2 > len(text)


def has_fraction(column: Column, name: str, decimal: str | None) -> Flags:
    """Mark the values that are numbers, and not whole ones."""
    array = scalars(column, name)
    if is_text(array.type):
        array = nulled(array, ~matches(array, _FRACTION))
    elif not (pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)):
        return np.zeros(len(array), bool)
    return np.nan_to_num(numbers(array, name, decimal).values) % 1 != 0


def holds_compact_dates(column: Column, name: str) -> bool:
    return _is_compact(texts(column, name, untyped=True))


def instants(column: Column, name: str, options: Input) -> pa.Array:
    """Return UTC microseconds, or null for what is no time. A number's size tells its unit, from s to ns."""
    array = scalars(column, name)
    if is_text(array.type):
        array = texts(array, name, untyped=True)
        has_others = matches(array, _ANY_DIGITS).sum() < len(array) - array.null_count
        if (
            has_others
            and matches(array[:1000], _FRACTION).any()
            and not (own := numbers(array, name, options.decimal)).garbage.any()
        ):
            return _from_epochs(own.to_arrow(), name)  # seconds with a decimal comma
        if has_others or _is_compact(array):
            return _from_text(array, name, options)
    elif pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _from_timestamps(array, name, options)
    elif pa.types.is_integer(array.type) and _is_compact(array.slice(0, 100).cast(pa.string())):
        return _from_text(array.cast(pa.string()), name, options)
    return _from_epochs(array, name)


def nanoseconds(column: Column, name: str, times: pa.Array) -> pa.Array:
    """Return how many nanoseconds each logged time lies past its whole microseconds in `times`."""
    array, micros = scalars(column, name), to_numpy(times, 0)
    rest: np.ndarray = np.zeros(len(array))
    if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        rest = np.fmod(to_numpy(array.cast(pa.int64()), 0), 1000)
    elif pa.types.is_timestamp(array.type) and isinstance(column, list):
        rest = np.array([getattr(value, "nanosecond", 0) for value in column], np.float64)
    elif pa.types.is_floating(array.type):
        seconds = to_numpy(array, 0).astype(np.float64)
        rest = np.where(np.abs(seconds) < 1e11, np.round((seconds - micros / 1e6) * 1e9), 0)
    elif pa.types.is_integer(array.type):
        rest = _past_microseconds(to_numpy(array, 0).astype(np.int64), micros)
    elif is_text(array.type) and (is_fine := matches(array, r"\.\d{7}|^\d{18}")).any():
        fine = keep(array, is_fine)
        digits = pc.extract_regex(fine, r"\.\d{6}(?P<digits>\d{1,3})").flatten()[0]
        rest[is_fine] = to_numpy(pc.utf8_rpad(digits, 3, "0").cast(pa.int64()), 0)
        rest[is_fine] += _past_microseconds(
            to_numpy(integers(nulled(fine, is_valid(digits)), name), 0), micros[is_fine]
        )
    return pa.array(np.where(is_valid(times), rest, 0).astype(np.int16))


def _past_microseconds(counts: Ints, micros: Ints) -> Ints:
    return np.where(np.abs(counts) >= 10**17, counts - micros * 1000, 0)


def _is_compact(text: pa.Array) -> bool:
    """Return whether all values are dates such as 20260301, which would otherwise be seconds in 1970."""
    return 0 < matches(text, _COMPACT_DATE).sum() == len(text) - text.null_count


def _from_timestamps(array: pa.Array, name: str, options: Input) -> pa.Array:
    """Convert to UTC. A local time that the clocks skipped is null, and one shown twice needs the spec's word."""
    zone = getattr(array.type, "tz", None)
    array = array.cast(pa.timestamp("us", zone), safe=False)
    if zone is not None or options.timezone == "UTC":
        return array.cast(pa.int64())
    earlier, later = (
        pc.assume_timezone(array, options.timezone, ambiguous=way, nonexistent=way) for way in ("earliest", "latest")
    )
    is_skipped = to_numpy(pc.not_equal(pc.local_timestamp(earlier), array), False)
    is_twice = to_numpy(pc.not_equal(earlier, later), False) & ~is_skipped
    if is_twice.any() and not options.ambiguous_times:
        row = int(is_twice.argmax())
        raise CellError(
            row,
            f'"{name}" is {array[row]}, which is ambiguous: the clocks of {options.timezone} showed that time twice, '
            "so the order of these rows is not known.\nLog times with their offset or in UTC. To take all such times "
            "for the first or the second, set input.ambiguous_times: earlier or later.",
        )
    return nulled((later if options.ambiguous_times == "later" else earlier).cast(pa.int64()), is_skipped)


def _from_epochs(array: pa.Array, name: str) -> pa.Array:
    values = numbers(array, name).values
    size = np.abs(values)
    scale = np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    valid = size < 1e20
    return pa.array(np.where(valid, np.round(values * scale), 0).astype(np.int64), mask=~valid)


def _from_text(text: pa.Array, name: str, options: Input) -> pa.Array:
    if pc.any(pc.ends_with(text, " UTC")).as_py():  # as BigQuery writes it
        text = pc.replace_substring_regex(text, r"(:\d\d(?:\.\d+)?) UTC$", r"\1Z")
    for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        try:
            text.slice(0, 50).cast(kind)  # a cast that fails is slow, since Arrow words an error for every value
            return _from_timestamps(text.cast(kind), name, options)
        except pa.ArrowInvalid:
            continue
    zoned, local = parse_times(text, _day_first(text, name) if options.day_first is None else options.day_first)
    if (is_epoch := matches(text, _ANY_DIGITS)).any():
        is_epoch = is_epoch & ~matches(text, _COMPACT_DATE)
        zoned = pc.if_else(is_epoch, _from_epochs(nulled(text, ~is_epoch), name), zoned)
    return pc.coalesce(zoned, _from_timestamps(nulled(local, is_epoch), name, options))


def _day_first(text: pa.Array, name: str) -> bool:
    parts = pc.extract_regex(text, NUMBERED_DATE)
    first, second = (to_numpy(part.cast(pa.int64()), 0) for part in parts.flatten())
    day_leads, month_leads = (first > 12).any(), (second > 12).any()
    if day_leads == month_leads and (unclear := is_valid(parts) & (first != second)).any():
        row = int(unclear.argmax())
        raise CellError(
            row,
            f'"{name}" is {cell(text, row)}, and either number could be the day.\nSet input.day_first: true or false.',
        )
    return bool(day_leads)
