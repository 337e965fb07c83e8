"""The shop in examples/, against its own logs in plain SQL."""

from decimal import Decimal

import duckdb
import pytest

import rlprep
from rlprep.pipelines.planning.specs import load_spec
from tests.support import Built
from tests.test_docs import shell


@pytest.fixture(scope="module")
def built(shop):
    shell("rlprep build spec.yaml --set checks.enabled=false", shop)
    return Built(shop / "dataset", None)


@pytest.fixture(scope="module")
def sql(shop):
    db = duckdb.connect(config={"threads": 1})
    db.sql("set timezone = 'UTC'")
    for name in ("views", "clicks"):
        db.read_json(f"{shop}/logs/{name}/*/*.jsonl").create(name)
    db.read_csv(f"{shop}/logs/orders/*/*.csv", dtype={"price": "decimal(9, 2)"}).create("orders")
    db.read_csv(f"{shop}/logs/catalogue.csv").create("catalogue")
    return lambda query: db.sql(query).fetchall()


def test_the_revenue_is_the_orders_total_less_what_the_ledger_explains(built, sql):
    outcomes = sql("""
        select case
            when status != 'paid' then 'filtered'
            when row_number() over (partition by "order" order by o.time) > 1 then 'duplicate'
            when agent like '%Bot%' then 'unmatched'
            when o.time > v.time::timestamptz + interval 6 hours then 'late' else 'joined' end,
            price * quantity
        from orders o join views v using (request)
    """)
    clicks, orders = built.manifest.latest.reward_ledgers
    assert {name: sum(own == name for own, _ in outcomes) for name in dict(outcomes)} | {"read": len(outcomes)} == {
        name: count for name, count in orders.items() if count
    }
    revenue = sum(amount for outcome, amount in outcomes if outcome == "joined")
    for table, column in (("episodes", "total_reward"), ("transitions", "reward")):
        total = sum(row[column] for row in built.table(table)) - 0.05 * clicks["joined"]
        assert round(Decimal(total), 2) == revenue


def test_each_view_sees_the_price_of_its_time(built, sql):
    query = "select request, ln(price) from views v asof join catalogue on page = item and v.time::timestamptz > since"
    expected, rows = dict(sql(query)), built.table()
    raw = rlprep.FeatureTransform.load(built.path / "features.json").inverse([row["state_features"] for row in rows])
    assert raw[:, 1] == pytest.approx([expected[row["request"]] for row in rows], abs=1e-5)


def test_the_nights_equal_the_full_build(built, shop, tmp_path):
    changes = {"output.path": tmp_path, "features.from": built.path, "checks.enabled": False}
    rlprep.build(load_spec(shop / "spec.yaml", changes.items()), date="2026-03-01..2026-03-03")
    assert Built(tmp_path, None).rows == built.rows
