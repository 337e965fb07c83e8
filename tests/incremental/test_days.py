"""What a day reads, what it must not change, and how it fails."""

import json
from datetime import date

import pytest

import rlprep
from rlprep.errors import GateError, InputError
from tests.incremental.project import at, click, counts, ds, last, merged, step

SPLIT_AT_NOON = {"time": {"test": at(12)}}


def test_the_day_stands_in_for_ds_in_each_path(new, tmp_path):
    for name, rows in {"1/a": [last("A", 0, 1, 0)], "1/clicks": [click("A", 2, 5)], "2/a": [last("B", 0, 1)]}.items():
        path = tmp_path / f"2026-03-0{name}.jsonl"
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(map(json.dumps, rows)))
    project = new(input={"path": tmp_path / "{ds}"}, rewards={"path": tmp_path / "{ds}/clicks.jsonl", "window": "1h"})
    assert counts(project.build(1).ledger) == {"read": 1, "published": 1}
    assert project.column("reward") == {("A", 0): 5}


def test_rows_in_memory_can_be_a_day(new):
    project = new()
    rlprep.build(project.spec, [step("A", 0, 23)], date=date(2026, 3, 1))
    assert rlprep.build(project.spec, [last("A", 1, 25)], date=ds(2)).ledger["published"] == 2


@pytest.mark.parametrize("text", ["yesterday", "2026-02-30", "2026-03-02..2026-03-01", "2026-03-01..", "9999-12-31", 5])
def test_a_bad_date_is_refused(new, text):
    with pytest.raises(InputError, match="cannot read the date"):
        rlprep.build(new().spec, date=text)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"episodes": {"idle_timeout": None}}, "episodes.idle_timeout"),
        ({"columns": {"timestamp": None}}, "columns.timestamp"),
        ({"rewards": {}}, "rewards.window"),
        ({"episodes": {"continuing": True, "max_steps": 5}, "returns": {"horizon": 2}}, "episodes.max_steps"),
    ],
)
def test_what_a_day_needs_is_named(new, changes, key):
    with pytest.raises(InputError, match=key):
        new(**changes).night(1, [last("A", 0, 1)])


def test_a_skipped_day_is_named(new):
    project = new()
    project.night(3, [last("A", 0, 50)])
    with pytest.raises(InputError, match=r"2026-03-04 has not been built.*\n.*2026-03-04\.\.2026-03-06"):
        project.night(6, [last("B", 0, 122)])
    with pytest.raises(InputError, match="2026-03-02 would be skipped"):
        project.night(1, [last("C", 0, 1)])


@pytest.mark.parametrize("log", ["steps", "rewards"])
def test_a_missing_folder_is_named(new, log):
    project = new(rewards={"window": "1h"})
    project.log(1)
    (project.home / log / "ds=2026-03-01").rmdir()
    with pytest.raises(InputError, match=f"no input for 2026-03-01: .*/{log}/"):
        project.build(1)


def test_days_are_not_added_to_a_full_build(new):
    project = new()
    project.log(1, [last("A", 0, 1)])
    with pytest.raises(InputError, match="built without --date"):
        project.in_full().build(1)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"returns": {"gamma": 0.9}}, "returns.gamma is 0.9, and other days were built with 0.5"),
        ({"seed": 1}, "seed"),
        ({"features": {"normalize": True}}, "features.normalize"),
        ({"rewards": {"window": "2h"}}, "rewards.window"),
        ({"rewards": {"path": None}}, "rewards.path"),
        ({"rewards": {"columns": {"reward": 2}}}, "rewards.columns.reward"),
        ({"columns": {"reward": {"reward": 2}}}, "columns.reward"),
        ({"columns": {"keep": ["timestamp"]}}, "differ from the other days' in: timestamp"),
    ],
)
def test_what_shapes_the_data_may_not_change(new, changes, named):
    project = new(rewards={"window": "1h"})
    project.night(1, [last("A", 0, 1)])
    with pytest.raises(InputError, match=named):
        project.night(2, [last("B", 0, 25)], **changes)


def test_timeouts_gates_and_column_names_may_change(new):
    project = new()
    project.night(1, [step("A", 0, 23)])
    renamed = last("A", 1, 25)
    renamed["gain"] = renamed.pop("reward")
    changes = {"episodes": {"grace": "1h"}, "checks": {"max_quarantined": 0}, "columns": {"reward": "gain"}}
    assert project.night(2, [renamed], **changes).ledger["published"] == 2


@pytest.mark.parametrize("error", [GateError, InputError])
def test_a_failed_day_changes_nothing(new, error):
    project = new(checks={"max_quarantined": 0.1, "enabled": False})  # the checks would leave a report
    project.night(1, [last("A", 0, 1), step("B", 0, 23)])
    before = project.files()
    fault = {"reward": None} if error is GateError else {"state_features": {"x": "text"}}
    with pytest.raises(error):
        project.night(2, [last("B", 1, 25), last("C", 0, 26) | fault])
    assert project.files() == before
    assert counts(project.night(2, [last("B", 1, 25), last("C", 0, 26)]).ledger) == {
        "read": 2, "carried_in": 1, "published": 3,
    }  # fmt: skip


@pytest.mark.parametrize("table", ["carry", "memory"])
@pytest.mark.parametrize("damage", [lambda data: data[:-9] + b"?" + data[-8:], lambda data: b""], ids=["byte", "empty"])
def test_damage_to_what_a_day_handed_on_stops_the_next(new, table, damage):
    project = new()
    project.night(1, [last("A", 0, 1), step("B", 0, 23)])
    path = project.dataset / project.manifest.shards_of(table)[0].path
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"is damaged\.\n.*--date 2026-03-01"):
        project.night(2, [last("B", 1, 25)])


def test_the_quarantine_gate_counts_carried_rows_and_late_ones(new):
    project = new()
    project.night(1, [last("A", 0, 1), *(step("B", number, 23) for number in range(3))])
    with pytest.raises(GateError, match="1 of 4 rows"):
        project.night(2, [last("A", 1, 2)], checks={"max_quarantined": 0.24})
    assert project.build(2, checks={"max_quarantined": 0.25}).quarantine == {"late": 1}


def test_a_day_with_no_row_fails_unless_that_is_allowed(new):
    project = new()
    project.night(1, [step("A", 0, 22), step("A", 1, 23)])
    with pytest.raises(GateError, match=r"checks\.allow_empty"):
        project.night(2, checks={"allow_empty": False})
    assert counts(project.build(2).ledger) == {"carried_in": 2, "published": 1, "no_next_state": 1}


@pytest.mark.parametrize("first", [[], [last("A", 0, 1, country="fr")]], ids=["empty", "filtered"])
def test_a_first_day_with_no_row_settles_nothing(new, first):
    returns = {"clock": "sequence_number", "tick": "1h"}
    project = new(input={"where": {"country": ["de"]}}, returns=returns, features={"normalize": True})
    project.night(1, first)
    assert len(rlprep.load(project.dataset)) == 0
    project.night(2, [last("B", 0, 25, sequence_number=at(25), state_features=[0.5, 2.5], action=[0.5], country="de")])
    assert (project.manifest.features, project.manifest.action_kind) == (["0", "1"], "features")
    project.build(1)
    assert (len(rlprep.load(project.dataset)), project.manifest.features, project.stale) == (1, ["0", "1"], [])


def test_a_day_that_only_carries_succeeds_and_fixes_nothing(new):
    project = new(checks={"allow_empty": False})
    project.night(1, [step("A", 0, 23)])
    assert list(rlprep.load(project.dataset).batches(8)) == []
    project.night(2, [last("A", 1, 25, state_features={"y": 1}, action="b")])
    assert (project.manifest.features, project.manifest.actions) == (["x", "y"], ["a", "b"])


def test_the_first_train_rows_and_the_carried_ones_fix_the_transform(new):
    project = new(features={"normalize": True})
    project.night(
        1, [last("A", 0, 1, state_features={"x": 2.5}), step("B", 0, 23, state_features={"y": 1}, action="b")]
    )
    assert (project.manifest.features, project.manifest.actions) == (["x", "y"], ["a", "b"])
    transform = (project.dataset / "features.json").read_text()

    result = project.night(2, [last("B", 1, 25, state_features={"x": 900, "fresh": 1}), last("C", 0, 25, action="c")])
    assert (project.dataset / "features.json").read_text() == transform
    assert result.quarantine == {"unknown_action": 1}
    assert [notice for notice in result.notices if "new" in notice and "fresh" in notice]


def test_a_string_feature_that_the_transform_left_out_does_not_turn_repeats_into_conflicts(new):
    project = new(splits=SPLIT_AT_NOON)
    rows = [last("done", 0, 13, state_features={"city": "Oslo"}), step("open", 0, 23, state_features={"city": "Rome"})]
    project.night(1, [last("A", 0, 1), *rows])
    result = project.night(2, [*rows, last("open", 1, 25)])
    assert (project.manifest.features, result.quarantine, result.ledger["duplicate"]) == (["x"], {}, 2)
    project.build(1)
    assert not project.stale
    assert project.night(2, [step("open", 0, 23, state_features={"city": "Bern"})]).quarantine == {"conflict": 2}


@pytest.mark.parametrize("columns", [{}, {"mdp_id": None}], ids=["episodes", "no ids"])
def test_a_day_before_any_train_row_carries_everything(new, columns):
    project = new(splits=SPLIT_AT_NOON, columns=columns)
    first = project.night(1, [last("T", 0, 13, state_features={"y": 1})])
    assert counts(first.ledger) == {"read": 1, "carried_out": 1}
    project.night(2, [last("A", 0, 1)])
    assert (sorted(row["split"] for row in project.table("transitions", 2)), project.manifest.features) == (
        ["test", "train"], ["x"],
    )  # fmt: skip
    assert (project.build(1).ledger, project.stale) == (first.ledger, [])


@pytest.mark.parametrize("by", ["names", "from"])
def test_with_a_given_transform_no_train_row_is_awaited(new, by):
    project = new(splits=SPLIT_AT_NOON)
    project.log(1, [last("T", 0, 13)])
    project.log(2, [last("A", 0, 1)])
    given = {"features": {"names": ["x"]}, "actions": {"names": ["a"]}}
    project.build(1, **(given if by == "names" else {"features": {"from": project.in_full().dataset}}))
    assert project.published(1) == {"T": 1}


def test_a_flag_column_that_first_shows_on_a_later_day_is_pointed_out(new):
    project = new()
    unflagged = step("A", 0, 1)
    del unflagged["terminated"]
    project.night(1, [unflagged])
    notices = project.night(2, [last("B", 0, 25)]).notices
    assert [notice for notice in notices if "episodes.unflagged" in notice and "2026-03-01..2026-03-02" in notice]
    project.spec = merged(project.spec, {"episodes": {"unflagged": "truncated"}})
    project.build(1, 2)
    assert project.published() == {"B": 1}


def test_weights_may_not_change_places(new):
    project = new(columns={"reward": {"click": 1, "spend": 0.5}})
    project.night(1, [last("A", 0, 1, click=1, spend=2)])
    with pytest.raises(InputError, match="the weight of click"):
        project.night(2, [last("B", 0, 25, click=1, spend=2)], columns={"reward": {"click": 0.5, "spend": 1}})
    assert 'no row has the column "spend" (columns.reward)' in project.night(2, [last("B", 0, 25, click=1)]).notices


def test_a_kept_column_may_not_take_the_name_of_the_partition(new):
    with pytest.raises(InputError, match='--date adds the column "ds"'):
        new(columns={"keep": ["ds"]}).night(1, [last("A", 0, 1)])


def test_a_dataset_that_has_seen_no_row_has_no_episodes(new):
    project = new(output={"tables": ["episodes"]})
    project.night(1)
    assert len(rlprep.load(project.dataset).episodes()) == 0


def test_the_first_day_does_not_refit_under_a_later_one(new):
    project, paid = new(), {"state_features": {"x": 1, "plan": "paid"}}
    project.night(1, [last("A", 0, 1)])
    project.night(2, [step("B", 0, 47, **paid)])
    assert "plan" in " ".join(project.night(1, [last("A", 0, 1, **paid)]).notices)
    project.night(3, [last("B", 1, 49, **paid)])
    assert (project.manifest.features, project.published()) == (["x"], {"A": 1, "B": 2})
