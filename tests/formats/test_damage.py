"""A damaged file gives an error that names it, and never other numbers or a traceback."""

import json
import random
import shutil
import struct
from io import BytesIO

import h5py
import pytest

from rlprep import InputError
from rlprep.pipelines.codecs.damage import library_decoding, reading
from rlprep.pipelines.codecs.riegeli.chunks import inflate, varint
from rlprep.pipelines.codecs.riegeli.file import RiegeliFile
from rlprep.pipelines.codecs.riegeli.highwayhash import highway_hash
from tests.formats.helpers import chunks_of, notices_of, open_source, rows_of

FILES = {
    "envlogger": "steps.riegeli",
    "envlogger/": "episode_metadata.riegeli",
    "rlds": "*-00001",
    "imitation": "*.arrow",
    "imitation-npz": "*.npz",
    "minari-hdf5-v0": "*.hdf5",
    "minari-arrow-v0": "part-0.arrow",
    "minari-parquet-v0": "part-0.parquet",
    "d4rl": "*.hdf5",
    "textworld": "valid.json",
}


def copy_of(sets, tmp_path, name):
    folder = shutil.copytree(sets / name, tmp_path / "copy", copy_function=shutil.copyfile)
    return folder, max(folder.rglob(FILES.get(name, "*")))


def flipped(data, at, rng):
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_file_is_named_with_a_position(own, tmp_path, name):
    folder, file = copy_of(own, tmp_path, name)
    data = file.read_bytes()
    for size in [len(data) - 1, len(data) - 8, *random.Random(0).sample(range(len(data)), 6)]:
        file.write_bytes(data[:size])
        with pytest.raises(InputError, match=r"(byte|episode|char) \d|\d bytes") as caught:
            rows_of(folder)
        assert str(file) in str(caught.value) and "\n" in str(caught.value)


@pytest.mark.parametrize("name", ["envlogger", "envlogger/", "rlds"])
def test_checksums_catch_any_flipped_bit(own, tmp_path, name):
    folder, file = copy_of(own, tmp_path, name)
    data, rng = file.read_bytes(), random.Random(1)
    for at in [*range(0, 110, 7), *rng.sample(range(len(data)), 15)]:
        file.write_bytes(flipped(data, at, rng))
        with pytest.raises(InputError, match=rf"{file.name}, .*byte \d"):
            rows_of(folder)


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith(("imitation", "minari-arrow"))])
def test_noise_in_a_file_without_checksums_raises_nothing_else(own, tmp_path, name):
    folder, file = copy_of(own, tmp_path, name)
    data, rng, refused = file.read_bytes(), random.Random(2), 0
    for at in rng.sample(range(min(1200, len(data))), 30):
        file.write_bytes(flipped(data, at, rng))
        try:
            chunks_of(open_source(folder))
        except InputError:
            refused += 1
    assert refused


def test_block_headers_are_checked_too(own, tmp_path):
    data = next((own / "envlogger-cameras").rglob("steps.riegeli")).read_bytes()
    (tmp_path / "steps").write_bytes(flipped(data, 65536 + 9, random.Random(3)))
    with pytest.raises(InputError, match="checksum"):
        list(RiegeliFile(str(tmp_path / "steps")).records())


@pytest.mark.parametrize(
    "limit", ["file._READ_AHEAD_BYTES", "file._CHUNKS_PER_THREAD", "transposed._TRANSITIONS_AT_ONCE"]
)
def test_records_do_not_depend_on_how_much_is_decoded_at_once(own, monkeypatch, limit):
    path = str(next((own / "envlogger-cameras").rglob("steps.riegeli")))
    records = list(RiegeliFile(path).records())
    monkeypatch.setattr(f"rlprep.pipelines.codecs.riegeli.{limit}", 1)
    assert len(records) == 18 and list(RiegeliFile(path).records()) == records


def riegeli_file(signature, data, kind, count, size):
    header = struct.pack("<QQQQ", len(data), highway_hash(data), count << 8 | kind, size)
    return signature + struct.pack("<Q", highway_hash(header)) + header + data


def uncompressed(chunk):
    """A small transposed chunk, with its buckets as one."""
    read = BytesIO(chunk).read
    codec = read(1)[0]
    header = BytesIO(inflate(read(varint(read)), codec)).read
    buckets, buffers = header(2)
    bucket = b"".join(inflate(read(varint(header)), codec) for _ in range(buckets))
    plain = bytes([1, buffers, len(bucket) & 0x7F | 0x80, len(bucket) >> 7]) + header()
    return bytes([0, len(plain) & 0x7F | 0x80, len(plain) >> 7]) + plain + bucket + inflate(read(), codec)


def test_fuzzed_chunks_with_true_checksums_raise_nothing_else(corpus, tmp_path):
    """The chunk is stored without compression first, so that the changes reach the decoder."""
    path = min((corpus / "envlogger" / "cartpole_dict").rglob("episode_metadata.riegeli"))
    stored = path.read_bytes()
    _, size, _, kind_and_count, decoded_size = struct.unpack_from("<QQQQQ", stored, 64)
    chunk, count = uncompressed(stored[104 : 104 + size]), kind_and_count >> 8

    def records(data, count=count, size=decoded_size, kind="t"):
        (tmp_path / "fuzzed").write_bytes(riegeli_file(stored[:64], data, ord(kind), count, size))
        return list(RiegeliFile(str(tmp_path / "fuzzed")).records())

    assert records(chunk) == list(RiegeliFile(str(path)).records())[:count]
    rng, outcomes = random.Random(5), set()
    for _ in range(500):
        data = bytearray(chunk)
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 1, 3])] = rng.choice(
                [rng.randbytes(1), b"\0", b"\xff" * 9 + b"\1", b""]
            )
        try:
            found = records(bytes(data), kind=rng.choice("tttr"))
            assert (len(found), sum(len(record) for _, record in found)) == (count, decoded_size)
            outcomes.add("read")
        except InputError as error:
            assert "fuzzed, byte 64" in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
    for claims in ({"count": 2**55}, {"size": 2**63}):
        with pytest.raises(InputError, match="byte 64"):
            records(chunk, **claims)


def test_a_missing_shard_or_episode_is_named(own, tmp_path):
    for number, name in enumerate(["rlds", "imitation", "envlogger"]):
        folder, file = copy_of(own, tmp_path / str(number), name)
        file.unlink()
        with pytest.raises(InputError, match=file.name):
            rows_of(folder)
    folder, _ = copy_of(own, tmp_path, "minari-arrow-v0")
    shutil.rmtree(folder / "data" / "2")
    with pytest.raises(InputError, match="lacks episode 2 of the 4"):
        rows_of(folder)


@pytest.mark.parametrize(("lengths", "problem"), [(["3", "3"], "should hold 3"), (["1", "2"], "goes on after")])
def test_a_shard_must_hold_the_episodes_that_are_listed(own, tmp_path, lengths, problem):
    folder, file = copy_of(own, tmp_path, "rlds")
    path = file.with_name("dataset_info.json")
    info = json.loads(path.read_text())
    info["splits"][0]["shardLengths"] = lengths
    path.write_text(json.dumps(info))
    with pytest.raises(InputError, match=problem):
        rows_of(folder)


def test_steps_cut_between_two_chunks_are_missed(own, tmp_path):
    folder, _ = copy_of(own, tmp_path, "envlogger")
    file = next(folder.rglob("steps.riegeli"))
    reader = RiegeliFile(str(file))
    next(reader.records(enough=1))
    file.write_bytes(file.read_bytes()[: reader.position])
    with pytest.raises(InputError, match="before the steps that its index lists"):
        rows_of(folder)


def test_steps_past_the_index_are_reported(own, tmp_path):
    folder, file = copy_of(own, tmp_path, "envlogger")
    file.write_bytes(file.read_bytes() + bytes(100))
    assert "ends with 100 bytes that have no index" in notices_of(folder)


def test_hdf5_cannot_claim_a_huge_array_or_read_other_files(own, tmp_path):
    folder, file = copy_of(own, tmp_path, "minari-hdf5-v0")
    with h5py.File(file, "a") as opened:
        opened.create_dataset("episode_1/infos/huge", (10**12,), "f4", chunks=(10,))
    with pytest.raises(InputError, match=r"episode 1 has an array of shape .* over the limit"):
        rows_of(folder)
    (tmp_path / "other").write_bytes(bytes(21))
    with h5py.File(file, "a") as opened:
        opened.create_dataset("episode_0/infos/leak", (21,), "u1", external=[(str(tmp_path / "other"), 0, 21)])
    with pytest.raises(InputError, match="from other files"):
        rows_of(folder)


@pytest.mark.parametrize("kind", [KeyError, ValueError])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rlds", "rlds.reader._episode"),
        ("envlogger", "envlogger.reader._episode"),
        ("minari-hdf5-v0", "minari.reader._episode"),
        ("minari-arrow-v0", "minari.reader._from_arrow"),
        ("d4rl", "flat_arrays._breaks"),
        ("imitation", "imitation.reader.ending"),
        ("textworld", "text_games._feedback"),
    ],
)
def test_a_fault_in_rlprep_is_not_reported_as_damage(own, monkeypatch, name, function, kind):
    def fail(*_):
        raise kind("a fault")

    monkeypatch.setattr(f"rlprep.pipelines.formats.{function}", fail)
    with pytest.raises(kind, match="a fault") as caught:
        rows_of(own / name)
    assert type(caught.value) is kind


def test_a_librarys_failure_is_damage_unless_the_storage_failed():
    with pytest.raises(InputError, match=r"log, byte 3 is cut off"), reading("log", "byte 3"), library_decoding():
        struct.unpack("<Q", b"")
    with pytest.raises(OSError, match="disk"), reading("log"), library_decoding():
        raise OSError(5, "disk")


def variants(node):
    """A JSON document with one value left out, or replaced by one of another type."""
    keys = list(node) if isinstance(node, dict) else range(min(2, len(node))) if isinstance(node, list) else ()
    for key in keys:
        for value in (..., None, "x", -7, [1], {"x": 1}, *variants(node[key])):
            changed = node.copy()
            changed[key] = value
            if value is ...:
                del changed[key]
            yield changed


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("rlds-unfinished", "features.json"), ("rlds-unfinished", "dataset_info.json"), ("imitation", "state.json"),
        ("minari-arrow-v0", "data/metadata.json"), ("textworld", "valid.json"),
    ],
)  # fmt: skip
def test_json_of_another_structure_raises_nothing_else(own, tmp_path, name, file):
    folder, _ = copy_of(own, tmp_path, name)
    changed, refused = list(variants(json.loads((folder / file).read_text()))), 0
    for document in random.Random(6).sample(changed, 25):
        (folder / file).write_text(json.dumps(document))
        try:
            chunks_of(open_source(folder))
        except InputError:
            refused += 1
    assert refused
