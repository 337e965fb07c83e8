"""What Airflow's database says happened."""

import json
import sqlite3
from contextlib import closing


def query(home, text, *values):
    with closing(sqlite3.connect(home / "airflow.db", timeout=60)) as database:
        return database.execute(text, values).fetchall()


def states(home, dag):
    """By day and task: the state, and how many tries it took."""
    found = {}
    for day, task, state, tries in query(
        home,
        "select substr(logical_date, 1, 10), task_id, task_instance.state, try_number"
        " from task_instance join dag_run using (dag_id, run_id) where dag_id = ?",
        dag,
    ):
        found.setdefault(day, {})[task] = (state, tries)
    return found


def returned(home, task):
    rows = query(home, "select value from xcom where task_id = ? and key = 'return_value' order by timestamp", task)
    return [json.loads(value) for (value,) in rows]


def announced(home):
    return [json.loads(extra) for (extra,) in query(home, "select extra from asset_event order by id")]
