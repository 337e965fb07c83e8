"""A random shop whose prices change, as a spec and as plain SQL."""

import duckdb
import pyarrow as pa

from tests.preparation.helpers import built, saved


def time_of(hours):
    return f"2026-03-{1 + hours // 24:02}T{hours % 24:02}:00:00Z"


def shop(rng):
    """Return visits over three days, prices that change, and brands."""
    log = []
    for visit in range(24):
        start = rng.randrange(58)
        for number in range(rng.randrange(1, 5)):
            shown = rng.sample(range(9), 3)
            keys = {"mdp_id": f"v{visit}", "sequence_number": number, "timestamp": time_of(start + number)}
            own = {
                "item": shown[0],
                "shown": shown,
                "viewed": rng.choice([None, *range(9)]),
                "bot": rng.random() < 0.08,
            }
            log.append(keys | own | {"x": rng.random()})
    prices = [
        {"sku": str(sku), "since": time_of(hours), "price": rng.randrange(1, 99) / 4, "maker": sku % 3}
        for sku in range(8)
        for hours in rng.sample(range(40), 6)
    ]
    rng.shuffle(prices)
    return log, prices + prices[:3], [{"maker": 0, "rating": 4.5}, {"maker": 1, "rating": 2.25}]


def shop_spec(folder, suffix, prices, brands):
    path = str(saved(folder / f"prices.{suffix}", prices))
    return {
        "lookups": {
            "seen": {"path": path, "key": {"viewed": "sku"}, "as_of": "since"},
            "brand": {"path": str(saved(folder / "brands.jsonl", brands)), "key": {"seen.maker": "maker"}},
            "offer": {"path": path, "key": {"item": "sku"}, "as_of": "since"},
        },
        "actions": {"lookup": "offer"},
        "input": {"derive": {"reward": "coalesce(offer.price, 0)"}, "filter": "not bot"},
        "episodes": {"filter": "sum(reward) > 3", "idle_timeout": "6h"},
        "columns": {
            "state_features": ["x", "seen.price", "brand.*"],
            "action": "item",
            "possible_actions": "shown",
            "keep": ["item"],
        },
    }


def in_plain_sql(log, prices, brands):
    database = duckdb.connect()
    for name, rows in {"log": log, "prices": prices, "brands": brands}.items():
        database.register(name, pa.Table.from_pylist(rows))
    return database.sql("""
        with p as (select distinct sku::int as sku, since, price, maker from prices),
        c as (
            select mdp_id, sequence_number,
                list({'price': price, 'maker': maker} order by place) as possible_actions
            from (select *, unnest(shown) as id, generate_subscripts(shown, 1) as place from log) l
            asof left join p on id = sku and l.timestamp > since group by all
        ),
        k as (
            select l.* exclude (shown, viewed, bot), item as action_id, possible_actions, possible_actions[1] as action,
                coalesce(possible_actions[1].price, 0) as reward,
                {'price': p.price} as seen, {'rating': rating} as brand
            from log l asof left join p on viewed = sku and l.timestamp > since
            left join brands using (maker) join c using (mdp_id, sequence_number) where not bot
        )
        from k qualify sum(reward) over (partition by mdp_id) > 3
    """).to_arrow_table()


def expected_shop(folder, *tables):
    columns = {"state_features": ["x", "seen.price", "brand.*"], "keep": ["item", "action_id"]}
    return built(folder / "sql", in_plain_sql(*tables), columns=columns).rows
