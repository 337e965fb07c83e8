"""This package renders the quality report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from rlprep.pipelines.quality.measures import FeatureMeasures, Measures
from rlprep.schemas.manifest import LEDGER_IN, Run
from rlprep.schemas.spec import microseconds
from rlprep.storage import Folder

_MOST_ROWS = 2000  # of features, and of actions
_MOST_DAYS = 60
_MOST_LETTERS = 80
_GAP, _LEAST = 0.08, 2.5  # of a bar's width; of the height of 100, so that a rare value still shows
_OUTCOMES = {
    "published": "became a transition",
    "closing": "gave an episode's final state",
    "duplicate": "repeated another row",
    "no_next_state": "ended a truncated episode that has no final state",
    "quarantined": "was bad, or in an episode with a bad row",
    "filtered": "was left out by the spec",
    "carried_out": "waits for a later day",
    "joined": "reached its step within the window",
    "late": "missed the window",
    "unmatched": "has no step",
}


def render_report(
    folder: Folder, spec: dict[str, Any], version: int, run: Run, runs: list[Run], measures: Measures | None
) -> bytes:
    """Return the page of one run. `runs` are the dataset's days, and `measures` is None if the checks were off."""
    flags = _feature_flags(measures) if measures else {}
    features: list[FeatureMeasures] = measures.features if measures else []
    actions = list(measures.actions.items()) if measures else []
    sections = spec["rewards"] if isinstance(spec["rewards"], list) else [spec["rewards"]]
    windows = {section["window"] for section in sections}
    window = windows.pop() if len(windows) == 1 else None
    page = load_template().render(
        name=str(folder).rpartition("/")[2],
        spec=spec,
        reward_logs=list(zip(sections, run.reward_ledgers, strict=False)),
        window=window,
        version=version,
        run=run,
        days=runs[::-1][:_MOST_DAYS] if run.day else [],
        measures=measures,
        failed=[each for each in measures.verdicts if each.failure] if measures else [],
        flags=flags,
        features=sorted(features, key=lambda each: (each.title not in flags, not (each.raw or each.categories)))[
            :_MOST_ROWS
        ],
        # Those never taken come first, then the most taken.
        actions=sorted(actions, key=lambda item: (bool(item[1][0]) or not item[1][1], -item[1][0]))[:_MOST_ROWS],
        delays=_delays(measures.reward_delays, microseconds(window) / 1e6 if window else None) if measures else [],
    )
    return page.encode(errors="replace")


def _feature_flags(measures: Measures) -> dict[str, str]:
    drifted = (each.what for each in measures.drift if each.distance > each.limit)
    flags = {what.removeprefix("feature "): "drift" for what in drifted if what.startswith("feature ")}
    return flags | dict.fromkeys(measures.leaks, "reward_leak")


def _delays(counts: list[int], window: float | None) -> list[tuple[str, int, bool]]:
    """For each span of delay, return its name, its number of rewards, and whether it lies wholly past the window."""
    first = next((bits for bits, count in enumerate(counts) if count), 0)
    return [
        (
            f"{_duration(2**bits // 2)} to {_duration(2**bits)}",
            count,
            window is not None and 2**bits // 2 > window,
        )
        for bits, count in list(enumerate(counts))[first:]
    ]


def _duration(seconds: float) -> str:
    size, unit = next((each for each in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= each[0]), (1, "s"))
    return f"{round(seconds / size, 1):g} {unit}"


def _bars(counts: Sequence[int]) -> str:
    """Return the SVG path of a bar chart, in a box that is 100 high and one unit wide for each count."""
    top = max(counts)
    return "".join(
        f"M{place + _GAP:g} 100v-{max(100 * count / top, _LEAST):.3g}h{1 - 2 * _GAP:g}V100z"
        for place, count in enumerate(counts)
        if count
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"


def _percent(share: float) -> str:
    """Format a share, which shows as 0% or 100% only if it is exactly that."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def _text(value: object, most: int = _MOST_LETTERS) -> str:
    """Shorten a name from the data, and escape the control characters that could hide or reorder the text near it."""
    text = "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(value))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


@cache
def load_template() -> Any:
    import jinja2  # A build with its checks off does not need it.

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"bars": _bars, "number": _number, "percent": _percent, "text": _text, "n": "{:,}".format}
    style, page = (files(__package__).joinpath(name).read_text("utf-8") for name in ("report.css", "report.jinja"))
    return environment.from_string(page, {"style": style, "outcomes": _OUTCOMES, "ledger_in": LEDGER_IN})
