import itertools
import json
import pickle
import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlprep
from rlprep import Batch, InputError
from tests.loader import logs
from tests.loader.logs import KEY, keys, plain, stored


def test_unshuffled_batches_are_the_stored_rows_with_the_stored_types(folder, either_way):
    data, table = rlprep.load(folder), stored(folder)
    batches = list(data.batches(32, shuffle=False))
    assert plain(Batch.cat(batches)) == table.to_pydict()
    assert len(data) == len(table)
    for field in table.schema:
        kind = getattr(field.type, "value_type", field.type)
        assert {batch[field.name].dtype for batch in batches} == {np.dtype(kind.to_pandas_dtype())}
    assert batches[0].state_features.shape == (32, len(data.features))
    assert (data.features, data.actions) == (["x", "y"], logs.ACTIONS)


def test_shuffled_rows_stay_whole(folder, either_way):
    table = stored(folder)
    rows = Batch.cat(rlprep.load(folder).batches(32))
    place = {key: row for row, key in enumerate(keys(table))}
    assert plain(rows) == table.take([place[key] for key in keys(rows)]).to_pydict()


def test_ranks_share_each_epoch_exactly(folder, either_way):
    data, every, rng = rlprep.load(folder), keys(stored(folder)), random.Random(0)
    for _ in range(30):
        size, ranks, limit = rng.choice([2, 3, 7, 64]), rng.randint(1, 4), rng.choice([9, 13, 100, None])
        options = {name: rng.random() < 0.5 for name in ("shuffle", "drop_last", "even")}
        options |= {"world_size": ranks, "limit": limit, "seed": rng.randrange(9), "columns": KEY}
        iterators = [data.batches(size, rank=rank, **options) for rank in range(ranks)]
        by_rank = [list(batches) for batches in iterators]
        sizes = [len(batch) for batches in by_rank for batch in batches]
        seen, wanted = keys(*itertools.chain(*by_rank)), every[:limit]
        assert list(map(len, iterators)) == list(map(len, by_rank))
        assert len(set(seen)) == len(seen)
        assert set(seen) <= set(wanted)
        assert len(wanted) - len(seen) == (len(wanted) % (size * ranks) if options["drop_last"] else 0)
        assert all((size if options["drop_last"] else 1) <= found <= size for found in sizes)
        if options["drop_last"] or options["even"]:
            assert len(set(map(len, by_rank))) == 1


def test_even_splits_a_batch_where_a_rank_would_have_one_fewer(folder):
    def sizes(size, **options):
        ranks = (rlprep.load(folder).batches(size, limit=9, rank=rank, world_size=2, **options) for rank in (0, 1))
        return [list(map(len, batches)) for batches in ranks]

    assert sizes(4) == [[4], [4, 1]]
    assert sizes(4, even=True) == [[3, 1], [4, 1]]
    with pytest.raises(InputError, match="drop_last"):
        sizes(1, even=True)


def test_the_order_follows_seed_and_epoch_alone(folder, either_way):
    def order(size=32, **options):
        return tuple(keys(*rlprep.load(folder).batches(size, **options)))

    assert order(seed=1, epoch=2) == order(5, seed=1, epoch=2, columns=KEY)
    assert order() == order(rank=0, world_size=2) + order(rank=1, world_size=2)
    assert len({order(seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)} | {order(shuffle=False)}) == 5


def test_batches_mix_shards_and_other_ones_each_epoch(folder, either_way):
    home = {key: path for path in logs.shard_paths(folder) for key in keys(pq.ParquetFile(path).read())}
    firsts = [next(rlprep.load(folder).batches(16, epoch=epoch)) for epoch in range(30)]
    homes = [{home[key] for key in keys(batch)} for batch in firsts]
    assert all(len(found) > 1 for found in homes)
    assert set().union(*homes) == set(home.values())


@pytest.mark.engine
def test_shards_of_several_row_groups(tmp_path, streamed):
    count = 25_000
    wide = pa.FixedSizeListArray.from_arrays(np.zeros(count * 100, np.float32), 100)
    log = pa.table({"state_features": wide, "action": np.arange(count) % 3, "reward": np.arange(count, dtype=float)})
    folder = logs.build(tmp_path, log, count, ["transitions"], columns={"mdp_id": None})
    assert pq.ParquetFile(logs.shard_paths(folder)[0]).num_row_groups > 1
    data = rlprep.load(folder)
    rows = Batch.cat(batch for rank in range(3) for batch in data.batches(999, rank=rank, world_size=3))
    assert np.array_equal(np.sort(rows.reward), np.arange(count))
    assert np.array_equal(rows.action, rows.reward % 3)
    first = Batch.cat(data.batches(999, limit=20_000, shuffle=False, columns=["reward"]))
    assert np.array_equal(first.reward, stored(folder)["reward"][:20_000])


def test_repeat_runs_the_following_epochs(folder, either_way):
    data = rlprep.load(folder)
    one_by_one = [keys(batch) for epoch in (4, 5, 6) for batch in data.batches(100, epoch=epoch)]
    assert list(map(keys, data.batches(100, epoch=4, repeat=3))) == one_by_one
    assert list(map(keys, itertools.islice(data.batches(100, epoch=4, repeat=True), len(one_by_one)))) == one_by_one
    with pytest.raises(InputError, match="no batch to repeat"):
        data.batches(len(data) + 1, drop_last=True, repeat=True)


def test_an_iterator_resumes_from_any_position(folder, either_way):
    options = {"seed": 3, "repeat": 2, "rank": 1, "world_size": 2, "columns": KEY}
    batches = rlprep.load(folder).batches(35, **options)
    saved, given = [json.dumps(batches.state_dict())], []
    for batch in batches:
        given.append(keys(batch))
        saved.append(json.dumps(batches.state_dict()))
    for done, state in enumerate(saved):
        resumed = rlprep.load(folder).batches(35, **options)
        next(resumed)
        resumed.load_state_dict(json.loads(state))
        assert list(map(keys, resumed)) == given[done:]


@pytest.mark.parametrize(("change", "named"), [({"seed": 1}, "seed=0"), ({"limit": 50}, "other data")])
def test_a_position_fits_only_the_same_order(folder, change, named):
    data = rlprep.load(folder)
    with pytest.raises(InputError, match=f"{named}.*\n.*version=1"):
        data.batches(8, **change).load_state_dict(data.batches(8).state_dict())


def test_changing_a_batch_does_not_change_the_data(folder):
    data = rlprep.load(folder)
    for batch in data.batches(len(data), shuffle=False):
        batch.reward += 100
    assert plain(next(data.batches(len(data), shuffle=False)).reward) == plain(stored(folder)["reward"])


def test_sample_draws_uniformly_with_replacement(folder, either_way):
    data, table = rlprep.load(folder), stored(folder)
    drawn = data.sample(30 * len(data), seed=0)
    place = {key: row for row, key in enumerate(keys(table))}
    rows = [place[key] for key in keys(drawn)]
    assert plain(drawn[:200]) == table.take(rows[:200]).to_pydict()
    assert 8 < np.bincount(rows, minlength=len(data)).min() < np.bincount(rows).max() < 60
    assert abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < 0.05
    assert keys(data.sample(9, 1)) == keys(data.sample(9, 1)) != keys(data.sample(9, 2))


def test_one_hot_actions(folder):
    data = rlprep.load(folder)
    ids, hot = next(data.batches(200)), next(data.batches(200, one_hot_action=True))
    with_none_last = np.vstack([np.eye(3), np.zeros(3)])
    assert hot.action.dtype == np.float32
    assert (ids.next_action == -1).any()
    assert np.array_equal(hot.action, with_none_last[ids.action])
    assert np.array_equal(hot.next_action, with_none_last[ids.next_action])


def test_columns_and_to_arrow(folder):
    data = pickle.loads(pickle.dumps(rlprep.load(folder)))
    assert list(next(data.batches(4, columns=["reward", "action"]))) == ["reward", "action"]
    assert data.to_arrow().equals(stored(folder))
    assert data.to_arrow(["reward", "action"]).equals(stored(folder).select(["reward", "action"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"seed": -1}, "seed is -1"),
        ({"limit": -1}, "limit is -1"),
        ({"repeat": 0}, "repeat is 0"),
        ({"columns": ["rewrad"]}, r"no column 'rewrad'.\n.*reward"),
        ({"columns": []}, "columns is empty"),
        ({"days": "2026-03-01"}, "has no days"),
        ({"width": 3}, "possible_actions"),
        ({"next_pairs": True}, "feature actions"),
    ],
)
def test_bad_options_fail_at_the_call(folder, options, message):
    with pytest.raises(InputError, match=message):
        rlprep.load(folder).batches(**{"batch_size": 4, **options})


def test_a_misspelt_option_is_not_ignored(folder):
    with pytest.raises(TypeError, match=r"'droplast'.*\n.*drop_last"):
        rlprep.load(folder).batches(4, droplast=True)


def test_training_imports_only_numpy_and_pyarrow(folder):
    code = f"""
import sys, numpy, pyarrow.parquet
before = set(sys.modules)
import rlprep
data = rlprep.load({str(folder)!r})
list(data.batches(64)), list(data.episodes()), data.sample(3)
print(*{{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {name for name in imported if not name.startswith("_")} <= {"rlprep", "numpy", "pyarrow"}
