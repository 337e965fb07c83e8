"""Actions and slates that get their features from a catalogue, from the log to the loader, the report and inspect."""

from collections import Counter

import numpy as np
import pytest

import rlprep
from rlprep.jobs.inspection import episode_facts, episode_text
from rlprep.pipelines.quality.audit import audit
from rlprep.pipelines.quality.measuring import tallies
from rlprep.storage import Folder
from tests import support
from tests.days_and_whole import BOTH_TABLES
from tests.logs import refused
from tests.preparation.helpers import FORMATS, saved
from tests.quality.test_report import text_of
from tests.support import step

PRICES = [
    {"sku": "p", "since": "2026-01-01", "price": 2.0},
    {"sku": "q", "since": "2026-01-01", "price": 6.0},
    {"sku": "q", "since": "2026-03-02", "price": 10.0},
]
LATE, EARLY = "2026-03-01T23:50:00Z", "2026-03-02T00:10:00Z"
SLATES = [
    step("A", 0, ["q", "p", "q"], [1, 0, 0.5], timestamp=LATE, possible_actions=["p", "q"]),
    step("A", 1, ["q", "gone"], [2, 0], timestamp=EARLY, possible_actions=["q", "gone"]),
    step("B", 0, [], [], timestamp=EARLY, possible_actions=["p"]),
]
SINGLE = [row | {"action": row["possible_actions"][0], "reward": 1} for row in SLATES]


def build(folder, data, slate=True, table=PRICES, **spec):
    lookups = {"item": {"path": saved(folder / "prices.csv", table), "key": "sku", "as_of": "since"}}
    spec = {"actions": {"lookup": "item", "slate": slate}, "checks": {"enabled": False}, "output": BOTH_TABLES} | spec
    return support.build(folder / "out", data, 1, lookups=lookups, **spec)


@pytest.fixture(scope="module", params=[True, False], ids=["slates", "single"])
def checked(request, tmp_path_factory):
    log = SLATES if request.param else SINGLE
    return build(tmp_path_factory.mktemp("checked"), log, request.param, checks={"enabled": True}), request.param


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_item_of_a_slate_gets_the_features_of_its_time(tmp_path, suffix):
    for day, rows in {"2026-03-01": SLATES[:1], "2026-03-02": SLATES[1:]}.items():
        saved(tmp_path / "logs" / f"ds={day}" / f"log.{suffix}", rows)
    date = "2026-03-01..2026-03-02" if suffix == "csv" else None
    built = build(tmp_path, None, input={"path": tmp_path / "logs"}, episodes={"idle_timeout": "1h"}, date=date)
    assert built.column("action") == [[[6], [2], [6]], [[10], [0]], []]
    assert built.column("action_presence")[1] == [[True], [False]]
    assert built.column("next_action") == [[[10], [0]], [], []]
    assert built.column("possible_actions") == [[[2], [6]], [[10], [0]], [[2]]]
    assert built.column("action_id") == [row["action"] for row in SLATES]
    assert (built.column("reward"), built.column("slate_rewards")[0]) == ([1.5, 2, 0], [1, 0, 0.5])


def test_the_items_are_fitted_on_and_the_loader_pads_them(tmp_path):
    built = build(tmp_path, SLATES, features={"method": "minmax"})
    statistics = built.features["action_features"][0]["statistics"]
    assert (statistics["count"], statistics["mean"]) == (4, 6)
    data = rlprep.load(built.path)
    (batch,) = data.batches(9)
    batch = batch[np.lexsort((batch.sequence_number, batch.mdp_id))]
    assert batch.action[..., 0].tolist() == [[0, -1, 0], [1, 0, 0], [0, 0, 0]]
    assert (batch.slate_mask.sum(1).tolist(), batch.action_presence.sum((1, 2)).tolist()) == ([3, 2, 0], [3, 1, 0])
    assert batch.action_id[1].tolist() == ["q", "gone", None]
    (episodes,) = data.episodes().batches(2, padded=True)
    assert episodes.action.shape == (2, 2, 3, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"action": ["p", None]}, "missing_action"),
        ({"reward": [1]}, "bad_reward"),
        ({"action": ["gone", "q"]}, "conflict"),
    ],
)
def test_a_bad_slate_takes_its_episode_to_quarantine(tmp_path, change, reason):
    log = [SLATES[0] | {"mdp_id": "good"}, SLATES[1] | change, *[SLATES[1]] * (reason == "conflict")]
    assert list(build(tmp_path, log).manifest.latest.quarantine) == [reason]


def test_what_is_refused(tmp_path):
    log = {"path": saved(tmp_path / "log.csv", SLATES)}
    with refused('"action", which holds lists.*set actions.slate: true'):
        build(tmp_path, None, slate=False, input=log)
    with refused("lookups.item gives no action of train a feature"):
        build(tmp_path, None, table=[row | {"sku": row["sku"].upper()} for row in PRICES], input=log)
    with refused('name "item" in no role or expression'):
        build(tmp_path, None, input=log | {"filter": "item.price > 0"})


def test_the_candidates_keep_their_ids_for_the_keys_that_name_them(tmp_path):
    spec = {"episodes": {"filter": "bool_or('q' in possible_actions)"}, "features": {"ids": {"possible_actions": {}}}}
    built = build(tmp_path, SINGLE, slate=False, **spec)
    assert (built.column("action_id"), built.column("possible_actions_ids")) == (["p", "q"], [[4], [2]])


def test_inspect_shows_the_ids(checked):
    built, is_slate = checked
    text = episode_text(built.manifest, episode_facts(Folder(built.path), built.manifest, "A"))
    wanted = "0 [q, p, q] [price:6] [price:2] [price:6] [1, 0, 0.5] 1.5" if is_slate else "0 p price:2 1"
    assert "number action_id action" in " ".join(text.split()) and wanted in " ".join(text.split())


def test_the_report_counts_the_ids(checked):
    built, is_slate = checked
    assert not any(each.failure for each in audit(Folder(built.path), built.manifest, built.manifest.runs))
    text = text_of(built.path / built.manifest.latest.files["report"], "actions")
    assert text.endswith("q 2 66.7% gone 1 33.3% p 1 33.3%" if is_slate else "p 2 66.7% q 1 33.3%")


def test_too_many_ids_are_not_counted_in_any_order(monkeypatch):
    monkeypatch.setattr(tallies, "MAX_ACTIONS", 2)

    def total(*parts):
        found = tallies.StepTallies()
        for part in parts:
            found.add(part if isinstance(part, tallies.StepTallies) else tallies.StepTallies(taken=Counter(part)))
        return found

    assert total("ab", "a").taken == {"a": 2, "b": 1}
    assert total("ab", "c", "a").taken == total("a", total("abc")).taken == {}
