"""Simulates three days of a shop, and writes its logs as its services would. Usage: python write_logs.py [FOLDER]"""

import csv
import json
import random
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

START, DAYS = datetime(2026, 3, 1, tzinfo=UTC), 3
ITEMS = [f"sku-{number}" for number in range(40)]
rng = random.Random(0)
logs: dict[str, list[dict]] = defaultdict(list)


def price_at(item: str, time: datetime) -> float:
    return [row["price"] for row in logs["catalogue"] if row["item"] == item and row["since"] < time][-1]


def visit(user: str, time: datetime, is_bot: bool) -> None:
    """Log one session. On each product page the shop shows three items, of which the user may click and order one."""
    page, seen = rng.choice(ITEMS), []
    for _ in range(rng.randint(1, 6)):
        request, shown, seen = f"r{len(logs['views'])}", rng.sample(ITEMS, 3), [*seen, page]
        agent = "ExampleBot/2.1" if is_bot else rng.choice(["Firefox", "Safari"])
        view = {"user": user, "time": time, "request": request, "agent": agent, "page": page, "seen": seen}
        logs["views"].append(view | {"shown": shown, "propensity": 1 / (40 * 39 * 38)})
        page, time = rng.choice(shown), time + timedelta(seconds=rng.randint(5, 300))
        if rng.random() < 0.6:
            logs["clicks"].append({"request": request, "time": time, "item": page})
            if rng.random() < 0.3:
                order(request, page, time + timedelta(minutes=rng.choice([2, 40, 300, 300, 500])))


def order(request: str, item: str, time: datetime) -> None:
    """Some people order one thing twice at once, and the service sends some orders again a moment later."""
    values = {"request": request, "time": time, "quantity": rng.randint(1, 2), "price": price_at(item, time)}
    for _ in range(rng.choice([1, 1, 1, 2])):
        row = {"order": f"o{len(logs['orders'])}", **values, "status": rng.choice(["paid"] * 9 + ["test"])}
        logs["orders"] += [row, row | {"time": time + timedelta(seconds=3)}][: rng.choice([1, 1, 1, 2])]


def write(path: Path, rows: list[dict], names: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([names, *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows)


for item in ITEMS:
    category = rng.choice(["garden", "kitchen", "office"])
    for hours in (-1, *sorted(rng.sample(range(1, 24 * DAYS), 2))):
        since, price = START + timedelta(hours=hours), rng.randint(199, 19999) / 100
        logs["catalogue"].append({"item": item, "since": since, "price": price, "category": category})
for number in range(300):
    for hours in rng.sample(range(0, 24 * DAYS - 12, 2), rng.randint(1, 4)):
        visit(f"u{number}", START + timedelta(hours=hours, minutes=rng.randint(0, 59)), is_bot=number % 25 == 0)

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "logs"
write(folder / "catalogue.csv", logs["catalogue"], list(logs["catalogue"][0]))
for day in (START.date() + timedelta(days=n) for n in range(DAYS)):
    for name, suffix in (("views", "jsonl"), ("clicks", "jsonl"), ("orders", "csv")):
        rows = [row for row in logs[name] if row["time"].date() == day]
        write(folder / name / f"ds={day}" / f"part-0.{suffix}", rows, list(logs[name][0]))
