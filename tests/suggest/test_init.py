"""`rlprep init` prints a spec that builds, and says what it guessed."""

import json
import shutil

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

import rlprep
from rlprep.jobs.cli import app
from rlprep.pipelines.suggest import suggest_spec
from tests.logs import ROWS, as_csv, as_lines, refused


@pytest.fixture
def suggest(build, write):
    """The suggested spec's text and keys, and what it builds."""

    def run(log, save=as_csv, **given):
        path = write("log.csv" if save is as_csv else "log.jsonl", save(log)) if isinstance(log, list) else log
        suggestion = suggest_spec([str(path)], given.items())
        assert suggestion.problem is None
        spec = {name: keys for name, keys in yaml.safe_load(suggestion.text).items() if keys and name != "output"}
        built = build(path, **spec)
        assert not built.ledger["quarantined"]
        return suggestion.text, spec, built

    return run


def decisions(count=400):
    rng = np.random.default_rng(0)
    return [
        {"age": int(rng.integers(18, 70)), "arm": int(rng.integers(5)), "click": int(rng.random() < 0.1)}
        for _ in range(count)
    ]


def walks(**names):
    """30 episodes of 5 steps."""
    rng = np.random.default_rng(0)
    rows = [
        {"episode": episode, "t": t, "x": rng.normal(), "action": int(rng.integers(3)), "reward": rng.normal()}
        for episode in range(30)
        for t in range(5)
    ]
    return [{names.get(key, key): value for key, value in row.items()} for row in rows]


def test_open_bandit_logs(suggest, corpus):
    expected = json.loads((corpus / "obd/expected.json").read_text())["datasets"]["bts/men"]
    _, _, built = suggest(corpus / "obd/bts/men/men.csv")
    rows = built.read("transitions")
    assert np.bincount([row["action"] for row in rows]).tolist() == expected["action_counts"]
    assert sum(row["reward"] for row in rows) == expected["reward_sum"]
    assert sum(row["action_probability"] for row in rows) == pytest.approx(expected["pscore_sum"], rel=1e-6)
    slots = [int(row["state_features"][built.features.index("position")]) for row in rows]
    assert np.bincount(slots)[1:].tolist() == expected["position_counts"]
    used = {name.partition("=")[0] for name in built.features}
    assert set(expected["columns"]) - used == {"timestamp", "item_id", "click", "propensity_score"}
    assert used <= set(expected["columns"])


@pytest.mark.parametrize(
    ("log", "joined", "masks"),
    [
        ("parametric/pre_timeline.json.gz", None, None),
        ("timelined_discrete/cartpole_eval.json.bz2", True, True),
        ("with_reward_timeline/cartpole_training_data.json", True, None),
    ],
)
def test_reagent_logs(suggest, corpus, log, joined, masks):
    _, spec, built = suggest(corpus / "reagent" / log)
    assert (spec["episodes"].get("joined"), spec.get("actions", {}).get("masks")) == (joined, masks)
    assert built.features == ["0", "1", "2", "3"]
    assert None not in built["action_probability"]


@pytest.mark.parametrize("log", ["imitation/cartpole_random_hf3", "textworld"])
def test_episode_formats(suggest, corpus, log):
    _, spec, built = suggest(corpus / log)
    assert (spec["input"]["format"], "columns" in spec) == (log.partition("/")[0], False)
    assert built.ledger["published"]


def test_the_spec_builds_wherever_it_is_saved(write, tmp_path, monkeypatch):
    write("my logs/log.csv", as_csv(decisions(40)))
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(app, ["init", "my logs"])
    assert (printed.exit_code, printed.stderr) == (0, "")

    for place in ("my logs/spec.yaml", "else/where/spec.yaml"):
        for _ in range(2):
            result = rlprep.build(write(place, printed.stdout + "checks: {enabled: false}\n"))
            assert result.ledger["published"] == 40
        shutil.rmtree(result.path)


def test_leaks_ids_and_indexes_are_left_out_and_named(suggest):
    rng, rows = np.random.default_rng(1), decisions()
    for place, row in enumerate(rows):
        click = row["click"]
        row |= {
            "": place, "n": place + 1000, "user_id": place % 50, "token": f"k{rng.integers(10**9)}",
            "seen": f"2026-03-01T00:{place % 60:02}:00", "also_seen": f"2026-03-02T00:{place % 60:02}:00",
            "copy": 1 - click, "seconds": rng.random() + 5 * click, "basket": round(rng.random(), 2) if click else None,
            "page": "thanks" if click and place % 2 else "home", "revenue": rng.random(), "colour": "rgbyk"[row["arm"]],
            "clicks_7d": int(rng.integers(9)),
        }  # fmt: skip
    text, _, built = suggest(rows)
    assert built.features == ["age", "clicks_7d"]
    reasons = text[text.index("Left out") :]
    for name in ("Unnamed: 3", " n", "user_id", "token", "copy", "seconds", "basket", "page", "revenue", "colour"):
        assert f"{name}:" in reasons or f"{name}," in reasons


def test_a_return_in_disguise_is_left_out(suggest):
    rows = walks()
    for at, row in enumerate(rows):
        row["g"] = sum(later["reward"] for later in rows[at : at // 5 * 5 + 5])
        row["sum"] = sum(each["reward"] for each in rows[at // 5 * 5 :][:5])
    _, spec, built = suggest(rows)
    assert (spec["columns"]["mdp_id"], spec["columns"]["sequence_number"], built.features) == ("episode", "t", ["x"])


def test_a_leak_in_a_map_of_features_stays_and_is_named(suggest):
    rows = [
        row | {"features": {"a": row["age"], "b": row["click"], "id": f"u{at}"}} for at, row in enumerate(decisions())
    ]
    text, _, built = suggest(rows, as_lines)
    assert built.features == ["a", "b"]
    assert "CHECK" in text and "features.b: follows the reward" in text


def test_nested_events_with_slates(suggest):
    rows = [{"type": "heartbeat", "load": 0.5}]
    for at, row in enumerate(decisions(200)):
        rows.append(
            {
                "type": "impression", "request": {"id": f"r{at // 2}"}, "user": {"id": at % 7, "age": row["age"]},
                "item": {"id": f"i{row['arm'] + at % 2 * 5}", "propensity": 0.2},
                "outcome": {"click": row["click"] or None},
            }
        )  # fmt: skip
    _, spec, built = suggest([*rows, rows[1]], as_lines)
    assert spec["columns"]["mdp_id"] == ["request.id", "item.id"]
    assert (built.features, built.ledger["filtered"], built.ledger["duplicate"]) == (["user.age"], 1, 1)
    assert sum(built["reward"]) == sum(row["click"] for row in decisions(200))
    assert set(built["action_probability"]) == {float(np.float32(0.2))}


def test_episode_numbers_that_restart_for_each_worker(suggest):
    rows = [row | {"episode": row["episode"] % 10, "worker": row["episode"] // 10} for row in walks()]
    assert suggest(rows)[1]["columns"]["mdp_id"] == ["worker", "episode"]


def test_sessions_ordered_by_time(suggest):
    rows = [row | {"ts": f"2026-03-01 12:0{row['ts']}:00"} for row in walks(episode="sessionId", t="ts")]
    _, spec, built = suggest(rows)
    assert (spec["columns"]["sequence_number"], max(built["step_index"])) == ("ts", 4)


def test_a_replay_buffer(suggest):
    rng = np.random.default_rng(0)
    names = ["obs_0", "obs_1", "action_0", "action_1", "reward", "next_obs_0", "next_obs_1"]
    rows = [dict(zip(names, rng.integers(64, size=7) / 8, strict=True)) | {"done": at == 9} for at in range(50)]
    _, _, built = suggest(rows)
    assert sorted(built["next_state_features"]) == sorted([row["next_obs_0"], row["next_obs_1"]] for row in rows)
    assert (built.actions, sum(built["terminated"])) == (["action_0", "action_1"], 1)


def test_a_counter_and_one_next_column_make_no_episodes(suggest):
    rows = [
        row | {"t": at, "page": "ab"[at % 2], "next_page": "c", "os": "xyz"[at % 3]}
        for at, row in enumerate(decisions())
    ]
    _, spec, _ = suggest(rows)
    assert (spec["columns"]["mdp_id"], spec["columns"]["state_features"]) == (None, ["age", "page", "os"])
    assert "episodes" not in spec


def test_a_discount_on_the_price_is_a_feature(suggest):
    _, _, built = suggest([row | {"discount": 0.1 * (at % 3)} for at, row in enumerate(walks())])
    assert (built.features, max(built["discount"])) == (["x", "discount"], np.float32(0.99))


def test_names_from_the_log_stay_text(suggest):
    names = ["no", "007", "a: b # c", "x\nseed: 1", "é*", "1e3", "[q]"]
    rows = [row | dict.fromkeys(names, at % 3) | {"u\nseed: 2 id": 1} for at, row in enumerate(decisions(30))]
    _, spec, built = suggest(rows, as_lines)
    assert ("seed" in spec, built.features) == (False, ["age", *names])


def test_what_cannot_be_guessed_is_asked_for(suggest, write):
    rows = [{"age": row["age"], "banner": row["arm"], "won": row["click"]} for row in decisions(30)]
    printed = CliRunner().invoke(app, ["init", str(write("odd.csv", as_csv(rows)))])
    assert (printed.exception.exit_code, "TO DO" in printed.stdout) == (2, True)
    assert 'no column "action"' in str(printed.exception)
    _, _, built = suggest(rows, **{"columns.action": "banner", "columns.reward": "won"})
    assert (built.features, sum(built["reward"])) == (["age"], sum(row["won"] for row in rows))


def test_an_empty_log_is_refused(write):
    for content in ("", "{}\n"):
        with refused("holds no rows"):
            suggest_spec([str(write("log.jsonl", content))])


def test_done_that_is_set_at_time_outs_too(suggest):
    log = [row | {"done": row["t"] == 4, "truncated": row["t"] == 4 and row["episode"] < 10} for row in walks()]
    *_, built = suggest(log)
    assert (built.manifest.latest.endings["terminated"], built.manifest.latest.endings["truncated"]) == (20, 10)


def test_what_init_cannot_decide_is_pointed_out(suggest):
    log = [
        row | {"user_id": f"u{at % 40}", "timestamp": f"2026-03-{at // 40 + 1:02}T12:00:00Z", "log_prob": -1.6}
        for at, row in enumerate(decisions())
    ]
    text, *_ = suggest(log)
    assert "columns.mdp_id=user_id" in text
    assert "CHECK log_prob" in text


def test_the_reward_log_is_tried_too(write):
    clicks = write("clicks.csv", as_csv([{"visit": 1, "t": 0, "reward": 1}]))
    suggestion = suggest_spec([str(write("log.csv", as_csv(walks())))], [("rewards.path", str(clicks))])
    assert "rewards.columns.mdp_id" in str(suggestion.problem)


def test_one_short_vector_is_reported_and_the_state_is_kept(write):
    log = [row | {"obs": [row["x"], 1.0][: 1 + (at != 70)]} for at, row in enumerate(walks())]
    suggestion = suggest_spec([str(write("log.jsonl", as_lines(log)))])
    assert yaml.safe_load(suggestion.text)["columns"]["state_features"] == "obs"
    assert "line 71" in str(suggestion.problem)


def test_a_dataset_is_not_taken_for_logs(write, tmp_path):
    write("log.csv", as_csv(ROWS))
    rlprep.build({"output": {"path": tmp_path / "earlier"}, "checks": {"enabled": False}}, ROWS)
    with refused("earlier, which is a published dataset"):
        suggest_spec([str(tmp_path)])
