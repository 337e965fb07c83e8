"""Every set that other tools wrote builds, and agrees with what those tools read back."""

import hashlib
import json

import numpy as np
import pytest

import rlprep
from rlprep.infos import decode_info
from tests.formats.helpers import build, chunks_of, loaded, manifest_of, open_source, plain, rows_of

ENVLOGGER = ["cartpole_dict", "cartpole_flat", "cartpole_unclosed", "pendulum_multiblock", "pendulum_unfinished"]
RLDS = ["cartpole_flat", "cartpole_png", "from_envlogger", "pendulum_zlib"]
IMITATION = [
    "cartpole_expert_hf3", "cartpole_expert_npz", "cartpole_random_hf3", "pendulum_norews_hf3", "pendulum_random_hf4",
]  # fmt: skip
MINARI = ["cartpole-parquet-v0"] + [
    f"{name}-{storage}-v0"
    for name in ("cartpole", "frozenlake", "image", "nested", "pendulum")
    for storage in ("arrow", "hdf5")
]
SETS = {"envlogger": ENVLOGGER, "rlds": RLDS, "imitation": IMITATION, "minari": MINARI}
FOLDERS = [f"{kind}/{name}" for kind, names in SETS.items() for name in names]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_value(tree, at, wanted):
    if isinstance(wanted, dict) and "sha256" in wanted:
        assert [list(tree[at].shape), tree.dtype.name] == [wanted["shape"], wanted["dtype"]]
        assert hashlib.sha256(np.ascontiguousarray(tree[at])).hexdigest() == wanted["sha256"]
    elif isinstance(wanted, dict):
        assert sorted(tree) == sorted(wanted)
        for name in wanted:
            assert_value(tree[name], at, wanted[name])
    else:
        assert tree[at].tolist() == wanted


def test_no_set_is_left_out(corpus):
    for kind, names in SETS.items():
        assert sorted(path.name for path in (corpus / kind).iterdir()) == sorted(names)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_set_builds_as_its_own_library_reads_it(corpus, tmp_path, name):
    expected = expected_of(corpus / name)["episodes"]
    ledger = build(corpus / name, tmp_path).ledger
    episodes = loaded(tmp_path)
    steps = sum(wanted["transitions"] for wanted in expected)
    assert (ledger["read"], ledger["published"], ledger["closing"]) == (steps + len(expected), steps, len(expected))
    for episode, wanted in zip(episodes, expected, strict=True):
        assert len(episode) == wanted["transitions"]
        if wanted["reward_sum"] is None:
            assert not hasattr(episode, "rews")
        else:
            assert episode.rews.sum() == pytest.approx(wanted["reward_sum"], rel=1e-6)
        if "terminal" in wanted:
            wanted["terminated"] = wanted["terminal"] and not wanted["last_info"].get("TimeLimit.truncated")
        assert (episode.terminated, episode.truncated) == (wanted["terminated"], not wanted["terminated"])
        for key, tree, at in [
            ("first_observation", episode.obs, 0),
            ("last_observation", episode.obs, -1),
            ("first_action", episode.acts, 0),
            ("last_action", episode.acts, -1),
        ]:
            if key in wanted:
                assert_value(plain(tree), at, wanted[key])
        for key, value in (wanted.get("episode_metadata") or {}).items():
            assert set(episode.columns[key]) == {value}
        if metadata := wanted.get("last_step_metadata"):
            assert episode.infos[-1] == metadata == {key: episode.columns[key][-1] for key in metadata}
            assert decode_info(episode.columns.reset_info[0]) == wanted["first_step_metadata"]


@pytest.mark.parametrize("name", ["cartpole_v0style", "cartpole_v2style", "pendulum_v2style"])
def test_d4rl_builds_with_the_generators_lengths(corpus, tmp_path, name):
    expected = expected_of(corpus / "d4rl" / name)
    is_marked = "timeouts" in expected["keys"]
    build(corpus / "d4rl" / name, tmp_path, episodes={} if is_marked else {"time_limit": expected["max_episode_steps"]})
    episodes, lengths = loaded(tmp_path), expected["true_episode_lengths_from_generator"]
    assert sum(map(len, episodes)) == expected["total_rows"]
    assert list(map(len, episodes))[: len(lengths)] == lengths
    assert manifest_of(tmp_path).action_kind == ("discrete" if "cartpole" in name else "features")
    for episode, wanted in zip(episodes, expected["episodes"] if is_marked else [], strict=False):
        assert (len(episode), episode.terminated) == (wanted["rows"], wanted["terminated"])
        assert episode.rews.sum() == pytest.approx(wanted["reward_sum"], rel=1e-6)
        assert_value(episode.obs, 0, wanted["first_observation"])
        assert_value(episode.obs, -2, wanted["last_row_observation"])


def test_text_games_keep_their_splits_and_their_text(corpus, tmp_path):
    build(corpus / "textworld", tmp_path)
    for split in ("train", "valid", "test"):
        sequences = json.loads((corpus / "textworld" / f"{split}.json").read_text())
        for episode, steps in zip(loaded(tmp_path, split), sequences, strict=True):
            texts, offered = episode.columns, [step["candidates"] for step in steps]
            assert list(texts.observation) == [step["observation"]["feedback"] for step in steps]
            assert list(texts.previous_action) == [step["previous_action"] for step in steps]
            assert list(episode.acts) == [step["previous_action"] for step in steps[1:]]
            assert list(map(list, texts.candidate_actions)) == [[each["action"] for each in row] for row in offered]
            outcomes = [[each["observation"]["feedback"] for each in row] for row in offered]
            assert list(map(list, texts.candidate_observations)) == outcomes
            assert episode.terminated == (not offered[-1])
    found = sorted((split, len(each) + 1) for split in ("train", "valid", "test") for each in loaded(tmp_path, split))
    assert found == sorted((each["split"], each["rows"]) for each in expected_of(corpus / "textworld")["episodes"])


@pytest.mark.parametrize(
    "name",
    [
        "envlogger/pendulum_multiblock", "envlogger/cartpole_dict", "rlds/cartpole_png", "minari/nested-hdf5-v0",
        "minari/cartpole-arrow-v0", "d4rl/cartpole_v2style", "imitation/cartpole_random_hf3",
    ],
)  # fmt: skip
def test_rows_do_not_depend_on_how_the_input_is_cut(corpus, request, name):
    whole = rows_of(corpus / name)
    request.getfixturevalue("small_splits")
    assert rows_of(corpus / name) == whole
    source = open_source(corpus / name)
    assert len(chunks_of(source)) > 3
    for input_split in source.input_splits:
        shares = [chunk.share for chunk in input_split.chunks(lambda _: True)]
        assert shares == sorted(set(shares)) and shares[0] > 0 and shares[-1] == pytest.approx(1, abs=1e-3)


def test_a_dead_writers_shard_is_reported(corpus, tmp_path):
    build(corpus / "envlogger" / "cartpole_unclosed", tmp_path)
    (empty,) = (
        path for path in (corpus / "envlogger" / "cartpole_unclosed").rglob("steps.*") if not path.stat().st_size
    )
    assert any(f"{empty.parent.name} is empty" in notice for notice in manifest_of(tmp_path).latest.notices)


def test_where_tests_episode_metadata(corpus, tmp_path):
    expected = expected_of(corpus / "rlds" / "cartpole_png")["episodes"]
    ledger = build(corpus / "rlds" / "cartpole_png", tmp_path, input={"where": {"episode_id": [1, 3]}}).ledger
    assert [len(episode) for episode in loaded(tmp_path)] == [expected[1]["transitions"], expected[3]["transitions"]]
    assert ledger["filtered"] == sum(expected[at]["rows"] for at in (0, 2, 4))


EXPECTED = {
    "observation.pixels": {"shape": [12, 16, 3], "dtype": "uint8"},
    "observation.pole": {"shape": [2], "dtype": "float64"},
    "action": {"shape": [], "dtype": "int64"},
    "reward": {"shape": [], "dtype": "float64"},
    "discount": {"shape": []},
    "tag": {"dtype": "string"},
    "return": {"dtype": "float64"},
}


def test_expected_shapes_pass_and_the_card_says_what_the_data_is(corpus, tmp_path):
    about = {"description": "Poles, balanced.", "homepage": "https://example.org/poles", "license": "mit"}
    about |= {"citation": "@misc{poles}", "supervised_keys": ["observation", "action"]}
    build(corpus / "envlogger" / "cartpole_dict", tmp_path, expect=EXPECTED, about=about)
    card = (tmp_path / "README.md").read_text()
    assert all(about[key] in card for key in ("description", "homepage", "license", "citation"))


@pytest.mark.parametrize("column", EXPECTED)
def test_an_unexpected_shape_or_type_is_refused(corpus, tmp_path, column):
    wrong = {"shape": [5]} if "shape" in EXPECTED[column] else {"dtype": "int8"}
    with pytest.raises(rlprep.InputError, match=column):
        build(corpus / "envlogger" / "cartpole_dict", tmp_path, expect={column: wrong})


@pytest.mark.parametrize(
    "name",
    [
        "rlds_conventions/template_demos", "rlds_conventions/d4rl_hopper_v0", "rlds_conventions/d4rl_hopper_v2",
        "d3rlpy/v1_cartpole", "d3rlpy/v1_pendulum",
    ],
)  # fmt: skip
def test_sets_that_store_no_true_final_observation(corpus, tmp_path, name):
    expected = expected_of(corpus / name)
    build(corpus / name, tmp_path)
    splits = dict.fromkeys(each.get("split", "train") for each in expected["episodes"])
    episodes = [episode for split in splits for episode in loaded(tmp_path, split)]
    if trailing := expected.get("trailing_rows_dropped"):
        assert (len(episodes[-1]), episodes.pop().truncated) == (trailing, True)
    for episode, wanted in zip(episodes, expected["episodes"], strict=True):
        assert (len(episode), episode.terminated) == (wanted["transitions"], wanted["terminated"])
        assert episode.rews.sum() == pytest.approx(wanted["reward_sum"], rel=1e-6)
        assert not episode.columns.has_final_state
        assert_value(plain(episode.obs), 0, wanted["first_observation"])
        assert_value(
            plain(episode.obs), -1, wanted.get("observation_before_last_action", wanted["last_row_observation"])
        )
        assert_value(episode.acts, -1, wanted["last_action"])
