"""The rules, one row at a time and with no code from the product. It is slow, and easy to check by eye."""

import math
from collections import Counter, defaultdict

import numpy as np

REASONS = (
    "conflict", "bad_reward", "bad_probability", "bad_discount", "bad_feature", "missing_action",
    "action_not_possible", "step_after_end",
)  # fmt: skip


def random_log(rng, episodes=30):
    rows = []
    for episode in range(episodes):
        numbers = np.cumsum(rng.choice([1, 1, 1, 2, 5], rng.integers(1, 12))) - 3
        own = [_random_step(rng, f"e{episode}", int(number)) for number in numbers]
        own[-1] |= {"terminated": bool(rng.random() < 0.3), "truncated": bool(rng.random() < 0.3)}
        if rng.random() < 0.3:
            own[-1]["next_state_features"] = _random_state(rng)
        if rng.random() < 0.4:
            closing = {
                "action": rng.choice([None, ""]),
                "reward": rng.choice([None, 3.0]),
                "terminated": bool(rng.random() < 0.2),
            }
            closing["possible_actions"] = [None, [], ["b"]][rng.integers(3)]
            own.append(_random_step(rng, f"e{episode}", int(numbers[-1] + rng.integers(1, 4))) | closing)
        if rng.random() < 0.3:
            _spoil(rng, own)
        rows += own + [dict(row) for row in own if rng.random() < 0.1]
    return [rows[place] for place in rng.permutation(len(rows))]


def _random_state(rng):
    return {name: float(rng.choice([0.0, rng.normal()])) for name in ("2", "10", "33") if rng.random() < 0.7}


def _random_step(rng, mdp_id, number):
    action = str(rng.choice(["a", "b", "c"]))
    return {
        "mdp_id": mdp_id,
        "sequence_number": number,
        "state_features": _random_state(rng),
        "action": action,
        "reward": float(rng.normal()),
        "action_probability": rng.choice([None, 0.25, 1.0]),
        "possible_actions": [name for name in "abc" if name == action or rng.random() < 0.5]
        if rng.random() < 0.8
        else None,
        "discount": rng.choice([None, None, 0.5, 0.0]),
        "terminated": False,
    }


def _spoil(rng, rows):
    faults = [
        {"reward": None}, {"reward": math.inf}, {"action_probability": 0.0}, {"action_probability": 1.5},
        {"discount": 1.1}, {"state_features": {"2": 1e39}}, {"action": None}, {"possible_actions": []},
        {"terminated": True}, {"truncated": True},
    ]  # fmt: skip
    for _ in range(rng.integers(1, 3)):
        row = rows[rng.integers(len(rows))]
        if rng.random() < 0.15:
            rows.append(row | {"reward": 77.0})
        else:
            row |= faults[rng.integers(len(faults))]


def expected(log, gamma, n_step, horizon, clock, unflagged):
    """The transitions and the episodes by key, the ledger and the quarantine."""
    by_id = defaultdict(list)
    for row in log:
        by_id[row["mdp_id"]].append(row)
    ledger, quarantine, kept = Counter(read=len(log)), Counter(), {}
    for mdp_id, rows in by_id.items():
        distinct = []
        for row in sorted(rows, key=lambda row: row["sequence_number"]):
            if row not in distinct:
                distinct.append(row)
        if reason := _first_reason(distinct):
            ledger["quarantined"] += len(rows)
            quarantine[reason] += len(rows)
        else:
            ledger["duplicate"] += len(rows) - len(distinct)
            kept[mdp_id] = distinct

    transitions, episodes = {}, {}
    for mdp_id, rows in kept.items():
        closing = None if rows[-1]["action"] else rows[-1]
        steps = rows[:-1] if closing else rows
        own, episodes[mdp_id] = _episode(steps, closing, gamma, n_step, horizon, clock, unflagged)
        transitions |= {f"{mdp_id}/{number}": row for number, row in own.items()}
        ledger.update(published=len(own), closing=bool(closing), no_next_state=len(steps) - len(own))
    return transitions, episodes, +ledger, quarantine


def _first_reason(rows):
    found = set()
    if len({row["sequence_number"] for row in rows}) < len(rows):
        return "conflict"
    steps = rows if rows[-1]["action"] else rows[:-1]
    for place, row in enumerate(rows):
        is_step = place < len(steps)
        faults = {
            "bad_reward": is_step if row["reward"] is None else not math.isfinite(row["reward"]),
            "bad_probability": is_step
            and row["action_probability"] is not None
            and not 0 < row["action_probability"] <= 1,
            "bad_discount": is_step and row["discount"] is not None and not 0 <= row["discount"] <= 1,
            "bad_feature": any(abs(value) > 3.5e38 for value in row["state_features"].values()),
            "missing_action": not steps or (is_step and not row["action"]),
            "action_not_possible": row["action"]
            and row["possible_actions"] is not None
            and row["action"] not in row["possible_actions"],
            "step_after_end": (row["terminated"] or row.get("truncated")) and place + 1 < len(steps),
        }
        found |= {reason for reason, holds in faults.items() if holds}
    return next((reason for reason in REASONS if reason in found), None)


def _episode(steps, closing, gamma, n_step, horizon, clock, unflagged):
    ends = [steps[-1], closing or {}]
    if any(row.get("terminated") for row in ends):
        terminated = True
    elif any(row.get("truncated") for row in ends):
        terminated = False
    else:
        terminated = (closing is not None and closing["possible_actions"] == []) or unflagged == "terminated"
    logged = steps[-1].get("next_state_features") or None
    final = (closing["state_features"] or logged or {}) if closing else logged

    rewards = [row["reward"] for row in steps]
    rewards[-1] += (closing or {}).get("reward") or 0
    numbers = [row["sequence_number"] for row in steps]
    numbers.append(closing["sequence_number"] if closing else numbers[-1] + 1)
    ticks = numbers if clock == "sequence_number" else range(len(numbers))
    factors = [
        gamma ** (ticks[t + 1] - ticks[t]) * (1 if row["discount"] is None else row["discount"])
        for t, row in enumerate(steps)
    ]

    def discounted(first, stop):
        return sum(rewards[t] * math.prod(factors[first:t]) for t in range(first, stop))

    count = len(steps) if terminated or final is not None else len(steps) - 1
    rows = {}
    for t in range(count):
        end = min(t + n_step, count)
        is_terminal = terminated and end == count
        after = steps[end] if end < len(steps) else None
        within = [u for u in range(t, len(steps)) if horizon is None or ticks[u] - ticks[t] < horizon]
        rows[numbers[t]] = {
            "step_index": t,
            "state": steps[t]["state_features"],
            "next_state": after["state_features"] if after else final or {},
            "action": steps[t]["action"],
            "next_action": after["action"] if after else None,
            "possible": steps[t]["possible_actions"],
            "possible_next": [] if is_terminal else (after or closing or {}).get("possible_actions") or None,
            "action_probability": steps[t]["action_probability"],
            "reward": discounted(t, end),
            "discount": 0 if is_terminal else math.prod(factors[t:end]),
            "episode_value": discounted(t, within[-1] + 1),
            "episode_value_complete": terminated
            or (horizon is not None and ticks[len(steps) - 1] - ticks[t] >= horizon - 1),
            "step": end - t,
            "time_diff": numbers[end] - numbers[t],
            "terminated": is_terminal,
            "truncated": end == count and not terminated,
            "not_terminal": not is_terminal,
        }
    states = [row["state_features"] for row in steps] + ([] if final is None else [final])
    return rows, {
        "states": states,
        "actions": [row["action"] for row in steps],
        "reward": rewards,
        "terminated": terminated,
    }
