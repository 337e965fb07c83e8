import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import rlprep
from rlprep import Batch, InputError
from tests.loader import logs
from tests.loader.logs import keys, plain, stored


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    rows = [row | {"mdp_id": f"other-{row['mdp_id']}", "note": 1} for row in logs.steps(9, seed=1)]
    return logs.build(tmp_path_factory.mktemp("other"), rows, columns={"keep": ["note"]})


@pytest.fixture
def both(folder, other):
    return [rlprep.load(folder), rlprep.load(other)]


def test_rows_come_in_proportion_and_epoch_by_epoch(folder, other, either_way, both):
    batches = list(islice(rlprep.mix(both, weights=[3, 1]).batches(64, seed=0), 14))
    assert all(np.bincount(batch.source).tolist() == [48, 16] for batch in batches)
    assert not np.array_equal(batches[0].source, batches[1].source)
    rows = Batch.cat(batches)
    assert set(rows) == {*stored(folder).column_names, "source"}
    for number, table in enumerate([stored(folder), stored(other).drop_columns("note")]):
        own, places = rows[rows.source == number], {key: row for row, key in enumerate(keys(table))}
        del own.source
        picked = [places[key] for key in keys(own)]
        assert plain(own) == table.take(picked).to_pydict()
        assert np.ptp(np.bincount(picked, minlength=len(table))) <= 1


def test_small_and_zero_weights(both):
    mixture = rlprep.mix([*both, both[0]], weights=np.array([0.99, 0.01, 0]))
    rows = Batch.cat(islice(mixture.batches(10, columns=["action"], one_hot_action=True), 100))
    assert np.bincount(rows.source, minlength=3).tolist() == [990, 10, 0]
    assert rows.action.shape == (1000, 3)
    first, again, another = (keys(next(mixture.batches(10, seed=seed))) for seed in (1, 1, 2))
    assert first == again != another


def test_a_mixture_resumes_with_any_number_of_ranks(both):
    mixture, given, state = rlprep.mix(both), Counter(), None
    assert len(both[0]) > 250
    for ranks, steps in [(2, 3), (2, 1), (3, 2), (1, 5)]:
        iterators = [mixture.batches(8, rank=rank, world_size=ranks) for rank in range(ranks)]
        for batches in iterators:
            if state:
                batches.load_state_dict(state)
            given.update(keys(*(batch[batch.source == 0] for batch in islice(batches, steps))))
        state = json.loads(json.dumps(iterators[-1].state_dict()))
    resumed = mixture.batches(8)
    resumed.load_state_dict(state)
    rest = Batch.cat(islice(resumed, (len(both[0]) - given.total()) // 4))
    assert plain(rest) == plain(Batch.cat(islice(iterators[0], len(rest) // 8)))
    given.update(keys(rest[rest.source == 0]))
    assert set(given.values()) == {1} and len(given) > len(both[0]) - 4
    with pytest.raises(InputError, match="weights="):
        rlprep.mix(both, [1, 2]).batches(8).load_state_dict(state)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"features": {"names": ["y", "x"]}}, "features"),
        ({"actions": {"names": logs.ACTIONS[::-1]}}, "actions"),
        ({"features": {"method": "standard"}}, "transform"),
    ],
)
def test_other_meanings_are_refused(tmp_path, both, spec, named):
    with pytest.raises(InputError, match=f"differ in their {named}"):
        rlprep.mix([both[0], rlprep.load(logs.build(tmp_path, logs.steps(9), **spec))])


def test_datasets_with_one_fitted_transform_mix(tmp_path):
    first = logs.build(tmp_path / "a", logs.steps(9), features={"method": "standard"})
    second = logs.build(tmp_path / "b", logs.steps(9, seed=1), features={"from": str(first)})
    assert len(next(rlprep.mix([rlprep.load(first), rlprep.load(second)]).batches(4))) == 4


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], [1, "2"], 3])
def test_bad_weights_are_refused(both, weights):
    with pytest.raises(InputError, match="weights is"):
        rlprep.mix(both, weights)


def test_a_dataset_must_have_a_row_for_each_rank(both):
    with pytest.raises(InputError, match="dataset 1 has"):
        rlprep.mix(both).batches(8, world_size=100)


@pytest.mark.parametrize("option", [{"epoch": 3}, {"shuffle": False}, {"repeat": 2}, {"repeat": 1}])
def test_an_option_that_would_have_no_effect_is_refused(both, option):
    with pytest.raises(InputError, match="always shuffled and never ends"):
        rlprep.mix(both).batches(8, **option)
    assert len(next(rlprep.mix(both).batches(8, shuffle=True, repeat=True))) == 8


def test_versions_that_differ_are_not_told_to_fit_on_themselves(tmp_path):
    first = rlprep.load(logs.build(tmp_path, logs.steps(4)))
    second = rlprep.load(logs.build(tmp_path, logs.steps(4), features={"names": ["y", "x"]}))
    with pytest.raises(InputError, match="from one version"):
        rlprep.mix([first, second])
