"""An episode that was cut from a stream is named STREAM#NUMBER. A part whose rows were all filtered has no number."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"#-?[0-9]*"


def part_names(streams: pa.Array, numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(streams, numbers.cast(pa.string()).fill_null(""), "#")


def streams_of(names: pa.Array) -> pa.Array:
    """Return the stream of each part. Any other id stays as it is, even if it has a # of its own."""
    return pc.replace_substring_regex(names, f"{_NUMBER}$", "")


def stream_of(name: str) -> str:
    """Do the same for one id. Arrow would compile the pattern again for each."""
    return re.sub(rf"{_NUMBER}\Z", "", name)  # Python's $ also matches before a last newline
