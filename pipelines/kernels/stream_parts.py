"""An episode that was cut from a stream is named STREAM#NUMBER. A part whose rows were all filtered has no number."""

import pyarrow as pa
import pyarrow.compute as pc


def part_names(streams: pa.Array, numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(streams, numbers.cast(pa.string()).fill_null(""), "#")


def streams_of(names: pa.Array) -> pa.Array:
    """Return the stream of each part. Any other id stays as it is, even if it has a # of its own."""
    return pc.replace_substring_regex(names, r"#-?[0-9]*$", "")
