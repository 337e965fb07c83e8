import pyarrow as pa

from rlprep.pipelines.kernels.stream_parts import stream_of, streams_of


def test_one_id_and_a_column_of_ids_lose_the_same_number():
    streams = {"a#3": "a", "a#-3": "a", "a#": "a", "a#1#2": "a#1", "a#b": "a#b", "a": "a", "a#1\n": "a#1\n"}
    assert streams_of(pa.array(list(streams))).to_pylist() == list(map(stream_of, streams)) == list(streams.values())
