"""Random streams of steps, and the same rows with the episode ids that cutting should give them."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from tests.support import write_lines

START = datetime(2026, 3, 1, tzinfo=UTC)
GAP = timedelta(hours=2)


def streams(seed, flags=True, gap=False, autoreset=False):
    """Each row has `stream`, and `mdp_id` as the answer. A reset row's logged values are under `logged`."""
    rng, rows = random.Random(seed), []
    for stream in ["a", "b#1", "é", "10"][: rng.randint(1, 4)]:
        number, time = rng.randint(-3, 3), START + timedelta(minutes=rng.randint(0, 600))
        for left in range(rng.randint(1, 7), 0, -1):
            name, length = f"{stream}#{number}", rng.randint(1, 6)
            by_gap = gap and (not flags or rng.random() < 0.5)
            ending = None if by_gap or (left == 1 and rng.random() < 0.5) else rng.choice(["terminated", "truncated"])
            closes = (autoreset and ending) or (not autoreset and rng.random() < 0.4)
            for place in range(length + bool(closes)):
                row = {
                    "stream": stream, "mdp_id": name, "sequence_number": number, "timestamp": time.isoformat(),
                    "state_features": {"x": rng.randint(0, 99)}, "action": rng.choice("lr"),
                    "reward": rng.randint(-2, 5), "terminated": False, "truncated": False, "bot": False,
                }  # fmt: skip
                if place == length:
                    row |= {"action": None, "reward": None if autoreset else row["reward"]}
                    row |= {"logged": {"action": "junk", "reward": 77}} if autoreset else {}
                if ending and place == length - 1:
                    row[ending] = True
                rows.append(row)
                number, time = number + rng.randint(1, 3), time + timedelta(minutes=rng.randint(1, 120))
            time += GAP * by_gap + timedelta(minutes=rng.randint(0, 400) * (by_gap or not gap))
    return rows


def with_ids(row):
    return {name: value for name, value in row.items() if name not in ("stream", "logged")}


def without_ids(row):
    return with_ids(row) | {"mdp_id": row["stream"]} | row.get("logged", {})


def rewards_for(rows, seed):
    """Rewards that name their step by its number, or only come after it and before the stream's next row."""
    rng, rewards = random.Random(seed), []
    for row in rng.choices([row for row in rows if row["action"]], k=len(rows) // 2):
        time = datetime.fromisoformat(row["timestamp"]) + timedelta(seconds=rng.randint(0, 50))
        number = row["sequence_number"] if rng.random() < 0.5 else None
        own = {"sequence_number": number, "timestamp": time.isoformat(), "reward": rng.randint(1, 9)}
        rewards.append({"stream": row["stream"], "mdp_id": row["mdp_id"], **own})
    return rewards


def scatter(folder, rows, seed):
    """Write rows in any order, into a few files."""
    rng, rows = random.Random(seed), list(rows)
    rng.shuffle(rows)
    count = rng.randint(1, 4)
    for part in range(count):
        write_lines(folder / f"{part}.jsonl", rows[part::count])
    return folder


def by_day(folder, rows, days):
    own = defaultdict(list)
    for row in rows:
        own[row["timestamp"][:10]].append(row)
    for day in days:
        write_lines(folder / f"ds={day}" / "log.jsonl", own.pop(day, []))
    assert not own
    return folder
