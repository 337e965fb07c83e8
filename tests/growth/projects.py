"""Small nightly datasets that grow, and their comparison with one full build."""

import rlprep
from tests.incremental.project import Project, last, merged, step

EXTEND = {"actions": {"on_new": "extend"}, "features": {"on_new": "extend"}}
CLOSED = {"actions": {"on_new": "quarantine"}, "features": {"on_new": "ignore"}}
_QUICK = {"checks": {"enabled": False}, "output": {"tables": ["transitions", "episodes"]}}


def growing(home, **changes):
    return Project(home, **merged(merged(EXTEND, _QUICK), changes))


def one(name, day, state=None, action="a", **more):
    """An episode of one step, published on its day."""
    return last(name, 0, 24 * day - 20, state_features={"x": 1.5} if state is None else state, action=action, **more)


def overnight(name, day, state, **more):
    """The first step of an episode that is carried to the next day."""
    return step(name, 0, 24 * day - 1, state_features=state, **more)


def ending(name, day, state=None, **more):
    return last(name, 1, 24 * day - 23, state_features=state or {"x": 1.5}, **more)


def by_id(project, column):
    return {name: value for (name, number), value in project.column(column).items() if number == 0}


def transform(project):
    return rlprep.FeatureTransform.load(project.dataset)


def rows_of(project, table):
    return sorted(project.table(table), key=lambda row: (row["mdp_id"], row["sequence_number"]))


def without_final_masks(rows):
    """A final state that lists no actions allows only those of its day, and a full build knows no days."""
    for row in rows:
        row.get("for_rebuilds", {}).pop("possible_next_actions_mask", None)
    return rows


def assert_equals_a_full_build(project):
    whole = project.in_full(features=project.spec["features"] | {"from": project.dataset})
    assert (whole.dataset / "features.json").read_bytes() == (project.dataset / "features.json").read_bytes()
    for table in project.manifest.schemas:
        assert without_final_masks(rows_of(project, table)) == without_final_masks(rows_of(whole, table)) != []
