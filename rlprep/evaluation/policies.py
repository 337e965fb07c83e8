"""This module calls the policy and `q` on each batch, checks what they return, and keeps a few numbers a step."""

import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rlprep.errors import InputError, counted, excerpt
from rlprep.evaluation.choices import Choices, Offer
from rlprep.evaluation.log import Steps
from rlprep.evaluation.result import Support
from rlprep.loader.batch import Batch

Function = Callable[[Batch], Any]

_SUM_TOLERANCE = 1e-3


class Scorer:
    """A scorer gives each step its ratio and, with `q`, the values of its action and of its state."""

    def __init__(self, choices: Choices, policy: Function | str, q: Function | str | None) -> None:
        self._choices = choices
        self._builtin = policy if isinstance(policy, str) and policy in ("uniform", "logged") else None
        self._policy = None if self._builtin else _loaded("the policy", policy, "uniform, logged or ")
        self._q = None if q is None else _loaded("q", q, "")
        self._steps, self._ratios, self._impossible, self._unlisted, self._is_partial = 0, 0.0, 0.0, 0, False

    @property
    def columns(self) -> tuple[str, ...] | None:
        """Name the columns that are needed, or return None if a function of the user's may read any."""
        return None if self._policy or self._q else self._choices.columns

    def score(self, batch: Batch) -> Steps:
        propensities, offer = batch.action_probability.astype(np.float64), self._choices.offer(batch)
        given = propensities if self._builtin == "logged" else self._probabilities(batch, offer)
        if given.ndim == 1:
            if self._q:
                raise InputError(
                    "q needs the policy's probability of every action, and it gives only that of the logged one.\n"
                    f"Pass a policy that returns [B, A] over the {self._choices.unit}, or leave q out."
                )
            self._is_partial = self._builtin is None
            steps = {"ratio": given / propensities}
        else:
            assert offer
            steps = self._score_all(batch, offer, given)
            steps["ratio"] /= propensities
        self._steps, self._ratios = self._steps + len(propensities), self._ratios + float(steps["ratio"].sum())
        return steps

    def support(self) -> Support:
        steps = self._steps
        return Support(steps, self._ratios / steps, self._impossible / steps, *self._choices.untried())

    def notices(self) -> Iterator[str]:
        if self._unlisted:
            yield f"in {counted(self._unlisted, 'step')} the logged action is not a candidate, so its probability is 0"
        if self._is_partial:
            yield "the policy gives only the logged action's probability, so its unsupported mass is not measured"

    def _score_all(self, batch: Batch, offer: Offer, probabilities: np.ndarray) -> Steps:
        """Score a policy that gives every choice a probability. Equal candidates are one choice, offered twice."""
        mass, (rows, _), size = probabilities * offer.possible, offer.logged, len(probabilities)
        self._impossible += float(probabilities.sum() - mass.sum())
        self._choices.count(offer, mass)
        copies, own = np.bincount(rows, minlength=size), probabilities[offer.logged]
        self._unlisted += size - int(np.count_nonzero(copies))
        chance = np.bincount(rows, own, size)
        steps = {"ratio": chance / np.maximum(copies, 1)}
        if self._q:
            values = _called("q", self._q, batch)
            if values.shape != probabilities.shape:
                self._refuse_shape("q", values, f"{list(probabilities.shape)}, over the {self._choices.unit}")
            weighted = probabilities * np.where(probabilities > 0, values, 0)  # a masked value may be -inf
            steps["v"] = np.einsum("ba->b", weighted)
            _refuse_any(~np.isfinite(steps["v"]), batch, "q is NaN or infinite for an action that the policy may take")
            steps["q"] = np.bincount(rows, weighted[offer.logged], size) / np.where(chance > 0, chance, 1)
        return steps

    def _probabilities(self, batch: Batch, offer: Offer | None) -> np.ndarray:
        if not self._policy:
            options = None if offer is None else np.einsum("ba->b", offer.possible, dtype=np.float64)
            if offer is None or options is None or not options.all():
                self._choices.refuse("the uniform policy")
            return offer.possible / options[:, None]
        seen = _with_own_arrays(batch) if self._q else batch  # q must see the steps as they were logged
        size, given = len(batch.action_probability), _called("the policy", self._policy, seen)
        if given.shape not in ((size,), offer and offer.possible.shape):
            every = f"{list(offer.possible.shape)}, over the {self._choices.unit}, or " if offer else ""
            self._refuse_shape("the policy", given, f"{every}[{size}], for the logged action")
        by_row = given.reshape(size, -1)
        totals = np.einsum("ba->b", by_row)
        _refuse_any(~np.isfinite(totals), batch, "the policy's probabilities are NaN or infinite")
        if given.min() < 0:
            least = np.asarray(by_row.min(axis=1))
            _refuse_any(least < 0, batch, "the policy's probabilities are negative", least)
        if given.ndim == 1:
            is_over = np.where(self._choices.may_have_density(offer), False, given > 1 + _SUM_TOLERANCE)
            _refuse_any(is_over, batch, "the policy's probability of the logged action is above 1", given)
        elif offer and not np.einsum("ba->b", offer.possible).all():
            self._choices.refuse("a policy that returns [B, A]")
        else:
            _refuse_any(abs(totals - 1) > _SUM_TOLERANCE, batch, "the policy's probabilities do not sum to 1", totals)
        return given

    def _refuse_shape(self, what: str, given: np.ndarray, wanted: str) -> NoReturn:
        raise InputError(f"{what} returned the wrong shape, {list(given.shape)}.\nFor this batch, return {wanted}.")


def _loaded(what: str, given: Function | str, builtins: str) -> Function:
    if callable(given):
        return given
    if not isinstance(given, str) or ":" not in given:
        raise InputError(f"{what} is {excerpt(given)}.\nGive {builtins}MODULE:FUNCTION, or in Python a function.")
    from rlprep.functions import UserFunction

    return UserFunction(what, given, [Path.cwd()]).load()


def _with_own_arrays(batch: Batch) -> Batch:
    return Batch._of(
        {name: _with_own_arrays(each) if isinstance(each, Batch) else each.copy() for name, each in batch.items()}
    )


def _called(what: str, function: Function, batch: Batch) -> np.ndarray:
    """Return what a function of the user's makes of a batch, which may be a tensor, as float64."""
    try:
        given = function(batch.copy())  # `to_torch` changes a batch in place
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = frames[min(1, len(frames) - 1)]
        raise InputError(
            f"{what} failed at {frame.filename}, line {frame.lineno}: {type(error).__name__}: {error}\n"
            "It must take one batch of steps, as the loader gives them."
        ) from error
    try:
        if given is not None:
            return np.asarray(given.double().numpy(force=True) if hasattr(given, "detach") else given, np.float64)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{what} returned {excerpt(given)}, which is not an array of numbers.\nReturn one for each row.")


def _refuse_any(is_wrong: np.ndarray, batch: Batch, fault: str, values: np.ndarray | None = None) -> None:
    if is_wrong.any():
        row = is_wrong.argmax()
        shown = "" if values is None else f" ({values[row]:.6g})"
        raise InputError(
            f"{fault}{shown} at step {batch.step_index[row]} of the episode {excerpt(batch.mdp_id[row])}.\n"
            "Fix the function. Scores or logits need a softmax over the possible actions."
        )
