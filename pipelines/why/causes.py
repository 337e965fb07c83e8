"""This holds the words for each way in which a row gets its outcome, and the spec key that decides it."""

from typing import NamedTuple


class Cause(NamedTuple):
    cause: str
    key: str | None = None


FORGOTTEN = Cause("its episode is forgotten: rlprep forget has erased it")

OF_STEPS = {
    "published": Cause(""),
    "closing": Cause("it has no action, so it only gives the final state", "columns.action"),
    "reset": Cause("it only gives the final state", "episodes.autoreset"),
    "unflagged": Cause("the episode has no end flag and no final state", "episodes.unflagged"),
    "no_next_state": Cause("the episode was truncated, and has no final state", "columns.next_state_features"),
    "duplicate": Cause("another row has the same number and values"),
    "superseded": Cause("a later row has the same number", "episodes.on_conflict"),
    "seen": Cause("it was seen before, and its episode is finished", "episodes.memory"),
    "unwanted": Cause("its episode fails the test", "episodes.filter"),
    "too_long": Cause("its episode has too many steps", "episodes.max_steps"),
    "crosses": Cause("its episode, or its horizon, runs across the start of a split", "splits.time"),
    "carried_out": Cause("it is not due yet"),
    "held": Cause("no day has had train rows yet, which fix the transform", "splits"),
    "horizon": Cause("the rows that fill its horizon are not all in, or not old enough", "returns.horizon"),
    "open": Cause("its episode has not ended, and has not been silent for long enough", "episodes.idle_timeout"),
    "grace": Cause("its episode has ended, and waits for delayed rows", "episodes.grace"),
    "window": Cause("its episode waits for rewards", "rewards.window"),
}

# The keys of these lie in the reward log's own section.
OF_REWARDS = {
    "joined": Cause(""),
    "duplicate": Cause("an equal row has been counted"),
    "same_event": Cause("another row is the same event", "columns.event_id"),
    "late": Cause("it came too long after its step", "window"),
    "too_late": Cause("its step had been published on an earlier day", "window"),
    "unmatched": Cause("no step of its episode has its number, or lies at or before its time"),
    "keyless": Cause("no step that the build took has its key, at or before its time", "key"),
    "filtered": Cause("its episode is filtered"),
    "carried_out": Cause("its step is not due yet"),
    "awaited": Cause("its step may still come", "window"),
}

_OF_QUARANTINE = {
    "conflict": Cause("another row has the same number and other values", "episodes.on_conflict"),
    "bad_reward": Cause("the reward is null, NaN or infinite, or does not fit the slate", "columns.reward"),
    "bad_probability": Cause(
        "the propensity is not in (0, 1], or does not fit the slate", "columns.action_probability"
    ),
    "bad_discount": Cause("the discount is not in [0, 1]", "columns.discount"),
    "bad_feature": Cause("a feature is infinite as float32", "columns.state_features"),
    "missing_action": Cause("it has no action, and closes no episode", "columns.action"),
    "unknown_action": Cause("it names an action outside the list that was fixed beforehand", "actions.names"),
    "action_not_possible": Cause("its action is not among the possible ones", "columns.possible_actions"),
    "step_after_end": Cause("it has terminated or truncated set, and later steps follow", "episodes.cut.flags"),
    "unreadable": Cause("its number, or a time that is needed, cannot be read", "columns.sequence_number"),
    "late": Cause("an earlier day had finished with this part of its episode", "episodes.idle_timeout"),
}


def of_quarantine(reason: str, at_fault: bool, has_number: bool, is_step: bool, has_names: bool) -> Cause:
    """`has_names` says that the spec lists the actions, which an earlier day has otherwise fixed."""
    if not is_step:
        own = Cause("the reward is null, NaN or infinite", "columns.reward")
        if reason != "bad_reward":
            own = Cause("its number or its time cannot be read", "columns.timestamp")
        return own if at_fault else Cause("its episode is quarantined")
    cause, key = _OF_QUARANTINE[reason]
    if reason == "unreadable" and has_number:
        key = "columns.timestamp" if at_fault else None
    if reason == "unknown_action" and not has_names:
        key = "actions.on_new"
    return Cause(cause if at_fault else "another row of its episode is at fault", key)
