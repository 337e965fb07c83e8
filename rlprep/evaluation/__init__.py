"""This package estimates what a policy would have earned, from the logs of another. It trains nothing."""

import os

from rlprep.errors import InputError
from rlprep.evaluation.choices import choices_of
from rlprep.evaluation.episodes import lay_out, places
from rlprep.evaluation.estimators import estimate
from rlprep.evaluation.log import Log
from rlprep.evaluation.policies import Function, Scorer
from rlprep.evaluation.result import Estimate, Evaluation, judged
from rlprep.loader.dataset import Dataset, load, stored_of
from rlprep.loader.order import whole_number

__all__ = ["Estimate", "Evaluation", "evaluate"]


def evaluate(
    data: Dataset | str | os.PathLike[str],
    policy: Function | str,
    q: Function | str | None = None,
    *,
    seed: int = 0,
    batch_size: int | None = None,
    ignore_gaps: bool = False,
) -> Evaluation:
    """Estimate a policy's mean discounted return, and say whether the logs can judge it.

    `data` is what `rlprep.load` returns, or a dataset's folder. `policy` is "uniform", "logged", "module:function" or a
    function from a batch to probabilities: [B, A] over the actions or the padded candidates, or [B] for the logged
    action. `q` gives [B, A] values, and adds the direct and doubly robust estimates. `seed` fixes the intervals.
    `ignore_gaps` says that the rows which a filter took from the middle of episodes were neither steps nor rewards.
    """
    if not isinstance(data, Dataset | str | os.PathLike):
        raise InputError(f"cannot evaluate on a {type(data).__name__}.\nPass rlprep.load(DIR, split), or DIR.")
    seed = whole_number("seed", seed, 0)
    log = Log(stored_of(data if isinstance(data, Dataset) else load(data)), ignore_gaps)
    scorer = Scorer(choices_of(log), policy, q)
    # The log's own columns are copied first, since the user's functions may change the batch.
    parts = [
        places(batch, log) | log.outcomes(batch) | scorer.score(batch)
        for batch in log.batches(scorer.columns, batch_size)
    ]
    episodes = lay_out(parts, log)
    estimates, weights = estimate(episodes, seed)
    notices = [*log.notices(episodes.cut_short), *scorer.notices()]
    return judged(estimates, weights, scorer.support(), notices)
