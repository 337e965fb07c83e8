import html
import json
import os
import re
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from rlprep.errors import GateError, InputError
from rlprep.jobs.commands.report import report
from tests.quality.logs import changed, checked, checked_day, healthy, page_of, with_feature
from tests.support import build, write_lines

LOG = healthy(30)
MARKUP = "<img src=x onerror=alert(1)>{{7*7}}</td>"

# Runs in a page of its own, which frames the report, since the report allows no script.
PROBE = """<iframe src="report.html" width="{width}" height="800"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({{
    sections: all("section").map((each) => each.id),
    verdict: page.querySelector("h1").innerText,
    text: page.body.innerText,
    active: all("img, script, link, iframe, [src], [href], [onerror]").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    drawn: all(".chart path").filter((each) => each.getBoundingClientRect().height > 10).length,
    rows: [all("#actions tr").length, all("#features tr").length],
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    height: page.documentElement.scrollHeight,
  }});
}};
</script>"""


def in_chromium(page, folder, width=1100):
    folder.mkdir()
    (folder / "report.html").write_bytes(page.read_bytes())
    (folder / "probe.html").write_text(PROBE.format(width=width))
    command = [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={folder / 'profile'}", "--dump-dom", (folder / "probe.html").as_uri(),
    ]  # fmt: skip
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"(?s)<pre>(.*?)</pre>", dom)[1]))


def text_of(page, section):
    inner = re.search(rf'(?s)<section id="{section}".*?>(.*?)</section>', page.read_text())[1]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inner)).split())


def test_the_command_writes_the_page_that_the_build_saved(tmp_path):
    built = checked(tmp_path / "out", changed(LOG, reward=0.0))
    report(str(built.path), tmp_path / "pages" / "mine.html")
    assert (tmp_path / "pages" / "mine.html").read_bytes() == page_of(built).read_bytes()
    assert text_of(page_of(built), "verdict").startswith("Passed, with 1 warning")
    assert f"published {len(LOG)} 100%" in text_of(page_of(built), "rows")
    with pytest.raises(InputError, match="cannot write"):
        report(str(built.path), tmp_path)


def test_a_build_without_checks_does_not_read_as_passed(tmp_path):
    report(str(build(tmp_path / "out", LOG, checks={"enabled": False}).path), tmp_path / "page.html")
    assert text_of(tmp_path / "page.html", "verdict").startswith("Not checked")


def test_each_day_has_its_report(tmp_path):
    for day, episodes in (("2026-03-01", 10), ("2026-03-02", 20)):
        checked_day(tmp_path / "out", healthy(episodes, day=day), day)
    for day, episodes in (("2026-03-01", 10), (None, 20)):
        report(str(tmp_path / "out"), tmp_path / "page.html", day)
        assert f"{episodes} terminated" in text_of(tmp_path / "page.html", "episodes")
    assert re.search("2026-03-02 .* 2026-03-01 ", text_of(tmp_path / "page.html", "days"))


def test_reward_delays_and_missed_windows(tmp_path):
    steps = [row | {"terminated": True} for row in LOG if not row["sequence_number"]]
    times = ["12:00:05", "12:00:06", "12:50:00", "15:00:00"]
    clicks = [
        {"mdp_id": row["mdp_id"], "timestamp": f"2026-03-01T{at}Z"} for row, at in zip(steps, times, strict=False)
    ]
    rewards = {"path": write_lines(tmp_path / "clicks.jsonl", clicks), "window": "1h", "columns": {"reward": 1}}
    text = text_of(page_of(checked(tmp_path / "out", steps, rewards=rewards)), "reward-log")
    assert "The window is 1h, and 1 missed it" in text
    for row in ("4 s to 8 s 2 50%", "34.1 min to 1.1 h 1 75%", "2.3 h to 4.6 h late 1 100%"):
        assert row in text


@pytest.mark.engine
def test_a_failed_report_on_a_phone_with_markup_in_every_name(tmp_path):
    rows = with_feature(with_feature(LOG, MARKUP, lambda row: row["reward"]), "w" * 500, lambda _: MARKUP)
    rows = changed(rows, action=MARKUP, possible_actions=[MARKUP, "\u202e" + MARKUP])
    logs = write_lines(tmp_path / "<img src=x>.jsonl", [*rows, rows[0] | {"mdp_id": MARKUP, "reward": None}])
    with pytest.raises(GateError):
        checked(tmp_path / "out", None, input={"path": logs}, checks={"max_quarantined": 0})
    seen = in_chromium(tmp_path / "out" / "_failed" / "report.html", tmp_path / "browser", width=400)
    assert seen["verdict"] == "Failed: nothing was published"
    assert seen["sections"] == [
        "verdict",
        "rows",
        "episodes",
        "actions",
        "propensities",
        "features",
        "drift",
        "quarantine",
    ]
    assert (seen["active"], seen["fetched"], seen["overflow"]) == (0, 0, 0)
    assert seen["text"].count(MARKUP) >= 6
    assert "\u202e" not in seen["text"]


@pytest.mark.engine
def test_a_thousand_features_and_actions_stay_a_short_page(tmp_path):
    rng, count = np.random.default_rng(0), 1500
    states = pa.FixedSizeListArray.from_arrays(rng.random(count * 1000, np.float32), 1000)
    table = pa.table({"state_features": states, "action": np.arange(count) % 1000, "reward": rng.random(count)})
    built = checked(tmp_path / "out", table, columns={"mdp_id": None}, features={"normalize": True})
    seen = in_chromium(page_of(built), tmp_path / "browser")
    assert (seen["verdict"], seen["rows"], seen["overflow"]) == ("Passed", [1001, 1001], 0)
    assert seen["drawn"] > 2000
    assert seen["height"] < 3000
    assert page_of(built).stat().st_size < 4 << 20
