import pytest

from rlprep import GateError, InputError
from tests.support import build, step

FRACTIONS = {"train": 0.6, "valid": 0.3, "test": 0.1}


def splits_of(built, column="mdp_id"):
    return {(row[column], split) for split in built.manifest.splits for row in built.table(split=split)}


def episodes(count):
    return [step(f"e{episode}", t, user=f"u{episode % 40}") for episode in range(count) for t in range(2)]


def test_an_episode_keeps_its_split_as_the_log_grows(tmp_path):
    small = splits_of(build(tmp_path / "small", episodes(300), splits={"fractions": FRACTIONS}))
    large = splits_of(build(tmp_path / "large", episodes(2000), splits={"fractions": dict(sorted(FRACTIONS.items()))}))
    assert (len(small), len(large)) == (300, 2000)
    assert small < large
    for split, share in FRACTIONS.items():
        assert sum(name == split for _, name in large) / 2000 == pytest.approx(share, abs=0.03)


def test_a_user_lies_in_one_split(tmp_path):
    built = build(tmp_path, episodes(400), splits={"by": "user", "fractions": FRACTIONS}, columns={"keep": ["user"]})
    placed = splits_of(built, "user")
    assert (len(placed), len({split for _, split in placed})) == (40, 3)


def test_a_column_that_varies_inside_an_episode_is_refused(tmp_path):
    with pytest.raises(InputError, match="\"user\" varies inside the episode 'A'"):
        build(tmp_path, [step("A", 0, user="u"), step("A", 1, user="v")], splits={"by": "user", "fractions": FRACTIONS})


def test_a_time_cut_filters_the_episodes_that_cross_it(tmp_path):
    days = {"early": (1, 1), "across": (1, 2), "middle": (2, 2), "late": (3, 4)}
    log = [
        step(name, t, timestamp=f"2026-03-0{day}T00:00:00Z") for name, own in days.items() for t, day in enumerate(own)
    ]
    built = build(tmp_path, log, splits={"time": {"test": "2026-03-03", "valid": "2026-03-02"}})
    assert splits_of(built) == {("early", "train"), ("middle", "valid"), ("late", "test")}
    assert built.result.ledger["filtered"] == 2


def test_a_time_cut_takes_from_a_continuing_episode_only_the_steps_whose_horizon_crosses_it(tmp_path):
    log = [step("user", t, timestamp=f"2026-03-0{t + 1}T09:00:00Z") for t in range(8)]
    built = build(
        tmp_path, log, splits={"time": {"valid": "2026-03-05"}}, episodes={"continuing": True}, returns={"horizon": 3}
    )
    assert splits_of(built, "sequence_number") == {(0, "train"), (1, "train"), (4, "valid"), (5, "valid"), (6, "valid")}
    assert (built.result.ledger["filtered"], built.result.ledger["no_next_state"]) == (2, 1)


def test_features_cannot_be_fitted_on_an_empty_train(tmp_path):
    with pytest.raises(GateError, match="no step lies in train"):
        build(tmp_path, [step("A", 0, timestamp="2026-03-09")], splits={"time": {"valid": "2026-03-05"}})


def test_nothing_outside_train_changes_the_transform(tmp_path):
    spec = {"splits": {"fractions": FRACTIONS}, "features": {"normalize": True}}
    log = [
        step(f"e{at // 2}", at % 2, state={"x": at * 1.5, "kind": "ab"[at % 2], "level": at % 3}) for at in range(400)
    ]
    before = build(tmp_path / "before", log, **spec)
    train = {row["mdp_id"] for row in before.table(split="train")}
    other = {"x": -1e9, "kind": "new", "level": 7, "extra": 1}
    after = build(
        tmp_path / "after", [row if row["mdp_id"] in train else row | {"state_features": other} for row in log], **spec
    )

    assert (after.path / "features.json").read_bytes() == (before.path / "features.json").read_bytes()
    row = after.table(split="valid")[0]
    assert row["state_features"] == pytest.approx([0, 0, 0, 0, 0, -11.513])
    assert all(row["state_features_presence"])
    assert any("left out" in notice and "extra" in notice for notice in after.result.notices)
