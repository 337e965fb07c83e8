"""This module finds the table that holds every logged step and its own reward, or refuses a dataset that has none."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from rlprep.errors import InputError, counted, excerpt, listing
from rlprep.evaluation.flatten import EpisodeSteps
from rlprep.loader.actions import ActionForm
from rlprep.loader.batch import Batch
from rlprep.loader.batches import Batches, TableRows
from rlprep.loader.columns import from_arrow
from rlprep.loader.order import Order
from rlprep.loader.stored import StoredSplit
from rlprep.loader.table import Table
from rlprep.schemas.manifest import Run
from rlprep.schemas.tables import decode_schema

Steps = dict[str, np.ndarray]  # one number for each step, by name

_BATCH_BYTES, _MOST_BATCH_ROWS = 8 * 2**20, 16_384
_OLD_GAP_NOTICE = r"took rows from the middle of ([\d,]+) episode"  # as written before manifests had the count
_ROW_FILTERS = ("input.where", "input.filter")
_OWN_COLUMNS = (
    "sequence_number", "step_index", "action_probability", "reward", "discount", "time_diff", "terminated", "truncated",
)  # fmt: skip


class Log:
    """A log is the steps of one split, with the rules by which the build discounted them."""

    def __init__(self, data: StoredSplit, ignore_gaps: bool) -> None:
        self._data, self.manifest, self.title = data, data.manifest, str(data.folder)
        self._runs = data.runs
        self._returns, episodes = self.manifest.spec["returns"], self.manifest.spec["episodes"]
        self.is_joined: bool = episodes["joined"]
        self.has_one_step = self.manifest.inferred.get("number") is None  # each row is an episode
        self.has_slates = self.manifest.action_kind.endswith("slate")
        self.columns = {name for schema in self.manifest.schemas.values() for name in decode_schema(schema).names}
        if "reward" not in self.columns:
            raise InputError(f"{self.title} holds demonstrations, which have no reward.\nSet columns.reward.")
        if episodes["continuing"] and not self.has_one_step:
            self._refuse_pieces()
        if not ignore_gaps:
            self._refuse_gaps()
        self._table = self._choose_table()
        shards = self.manifest.shards_of(self._table, data.split)
        self._days = [day for day in dict.fromkeys(shard.day for shard in shards) if day in data.days]
        if not self._days:
            raise InputError(f"the split {data.split!r} of {self.title} has no steps.\nChoose another split.")

    def __len__(self) -> int:
        """Return about how many steps there are: those that make no transition are left out."""
        return len(self._data)

    def batches(self, columns: Sequence[str] | None, size: int | None = None) -> Iterator[Batch]:
        """Yield each step once, in stored order. A batch has these columns and the log's own, or else all."""
        for table in self._tables():
            names = [name for name in table.schema.names if columns is None or name in (*columns, *_OWN_COLUMNS)]
            shape = "padded" if "possible_actions" in names else None
            form = ActionForm.choose(table.schema, self.manifest, names, candidates=shape)
            rows = EpisodeSteps.of(table, names, form) if self._table == "episodes" else TableRows(table, names, form)
            step_bytes = sum(group.bytes for group in table.groups) / rows.counts.sum()
            fitting = int(np.clip(_BATCH_BYTES / step_bytes, 1, _MOST_BATCH_ROWS))
            yield from Batches(rows, Order(fitting if size is None else size, shuffle=False))

    def episode_numbers(self) -> np.ndarray:
        """Return each step's episode, in the order of `batches`. An id that returns on a later day is a new episode."""
        numbers, count = [], 0
        for table in self._tables():
            rows = table.to_arrow(["mdp_id", "length"] if self._table == "episodes" else ["mdp_id"])
            encoded = rows["mdp_id"].cast(pa.large_string()).dictionary_encode().chunks
            own = count + np.concatenate([np.asarray(from_arrow(each.indices)).astype(np.intp) for each in encoded])
            if self._table == "episodes":
                own = own.repeat(np.concatenate([np.asarray(from_arrow(chunk)) for chunk in rows["length"].chunks]))
            numbers.append(own)
            count += len(encoded[-1].dictionary)
        return np.concatenate(numbers)

    def name_of(self, step: int) -> str:
        """Return the id of a step's episode, for a message."""
        for batch in self.batches(["mdp_id"]):
            if step < len(batch):
                break
            step -= len(batch)
        return excerpt(batch.mdp_id[step])

    def outcomes(self, batch: Batch) -> Steps:
        """Return each step's reward, and the logarithm of the factor that discounts the next one."""
        if np.isnan(batch.action_probability).any():
            self._refuse_null_propensity()
        steps = {"reward": batch.reward.copy()}
        if self.has_one_step:
            if not batch.terminated.all():
                raise InputError(
                    f"{self.title} is a joined log whose rows do not chain into episodes.\n"
                    "Set columns.mdp_id and columns.sequence_number, and build it again."
                )
            return steps
        gamma, logs_discount = self._returns["gamma"], "discount" in self.manifest.inferred["roles"]
        with np.errstate(divide="ignore", invalid="ignore"):
            by_clock = np.log(gamma) * (batch.time_diff / self.tick if self.tick else np.ones(len(batch.reward)))
            if not logs_discount:
                steps["log_factor"] = by_clock  # the stored discount is rounded to float32
            else:
                logged = np.log(batch.discount, dtype=np.float64)
                steps["log_factor"] = logged + by_clock if self._table == "episodes" else logged
        return steps | {"terminated": batch.terminated.copy()}

    @property
    def horizon(self) -> int | None:
        horizon: int | None = self._returns["horizon"]
        return horizon

    @cached_property
    def tick(self) -> int | None:
        """Return a tick's length in `sequence_number`, or None if each step is one tick."""
        tick = self._returns["tick"] or 1
        if self._returns["clock"] == "steps":
            return None
        if isinstance(tick, str):
            from rlprep.schemas.spec import microseconds

            return microseconds(tick)
        return int(tick)

    def notices(self, cut_short: int) -> Iterator[str]:
        """Say how the published episodes may differ from those that the policy would meet."""
        if cut_short:
            yield f"truncation cut {counted(cut_short, 'episode')} short, and what would have followed counts as 0"
        keys = self._keys_set("episodes.filter", "episodes.max_steps", "rewards.required", *_ROW_FILTERS)
        if keys and (filtered := self._total("filtered")):
            yield (
                f"the build filtered {counted(filtered, 'row')}; the estimates are biased if {listing(keys)} chose "
                "them by their actions or rewards"
            )
        if lost := self._total("quarantined"):
            yield f"the build quarantined {counted(lost, 'row')}, which the estimates leave out"
        if self._runs[-1].ledger["carried_out"] and not self.has_one_step:
            yield "the episodes still open on the last day are left out, and tend to be the longer ones"

    def _tables(self) -> Iterator[Table]:
        return (self._data.table(self._table, day) for day in self._days)

    def _keys_set(self, *keys: str) -> list[str]:
        """Return those of these keys that the spec of any day had."""

        def is_set(run: Run, key: str) -> bool:
            section, name = key.split(".")
            own = self.manifest.spec_of(run)[section]
            return any(each.get(name) for each in (own if isinstance(own, list) else [own]))

        return [key for key in keys if any(is_set(run, key) for run in self._runs)]

    def _total(self, outcome: str) -> int:
        return sum(run.ledger[outcome] for run in self._runs)

    def _choose_table(self) -> str:
        if self._returns["n_step"] > 1 and not self.has_one_step:
            flaw = f"has returns.n_step: {self._returns['n_step']}, so a transition's reward is not one step's"
        elif lost := self._total("no_next_state"):
            flaw = (
                f"is missing {counted(lost, 'step')} in its transitions (no_next_state): the last step of a truncated "
                "episode with no final state makes none"
            )
        else:
            return "transitions" if self._data.has("transitions") else "episodes"
        if self._data.has("episodes"):
            return "episodes"
        raise InputError(
            f"{self.title} {flaw}.\n"
            'Build it again with --set "output.tables=[transitions, episodes]", since episodes keep every step.'
        )

    def _refuse_pieces(self) -> None:
        if self._runs[0].day or self.manifest.spec["splits"].get("time"):
            raise InputError(
                f"{self.title} has episodes.continuing, and {'--date' if self._runs[0].day else 'splits.time'} cuts "
                "those episodes into pieces, which have no start to evaluate from.\n"
                "Build it in one go and split it by id, or cut the ids into sessions with episodes.cut."
            )

    def _refuse_gaps(self) -> None:
        if count := sum(map(_gapped_episodes, self._runs)):
            raise InputError(
                f"{self.title} is missing steps: {' and '.join(self._keys_set(*_ROW_FILTERS))} took rows from the "
                f"middle of {counted(count, 'episode')}.\n"
                "Drop whole episodes with episodes.filter. If those rows held no decision and no reward, pass "
                "--ignore-gaps (ignore_gaps=True)."
            )

    def _refuse_null_propensity(self) -> None:
        names = (
            name for batch in self.batches(["mdp_id"]) for name in batch.mdp_id[np.isnan(batch.action_probability)]
        )
        remedy = "Set columns.action_probability, or drop the episodes that lack one with episodes.filter."
        if "slate_probabilities" in self.columns:
            remedy = "A slate needs one propensity for the whole of it, and these are logged by position."
        raise InputError(
            f"{self.title} has a null action_probability in the episode {excerpt(next(names))}, and each step needs "
            f"its propensity.\n{remedy}"
        )


def _gapped_episodes(run: Run) -> int:
    if run.gapped_episodes is not None:
        return run.gapped_episodes
    return sum(int(count.replace(",", "")) for count in re.findall(_OLD_GAP_NOTICE, "\n".join(run.notices)))
