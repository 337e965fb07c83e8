"""This module summarizes a build on one screen."""

import os
import re
import shlex
import textwrap

from rlprep.errors import listing
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.decode.layout import Layout
from rlprep.schemas.manifest import Manifest, Run
from rlprep.storage import Folder
from rlprep.transform.stored import Fit, parse_fit

_WIDTH = 118
# The spaces at which a line must not break, so that a number stays with its label and a role with its column.
_WITHIN_ITEM = re.compile(r"(?<![,;:]) ")
_AFTER_NUMBER = re.compile(r"(?<=\d) (?=\w)")
_WITHIN_TERM = re.compile(r"(?<=\d) |(?<=[+=]) ")
_AS_LOGGED = (None, "ENUM", "DISCRETE_ACTION", "DO_NOT_PREPROCESS")


def summary(manifest: Manifest, run: Run, path: str, seconds: float | None = None, is_new: bool = True) -> str:
    """Describe one run. `seconds` is given for a build that has just ended, and `is_new` is false if it was skipped."""
    fit, path = parse_fit(Folder(path).read(manifest.transform), manifest.transform), short(path)
    splits = listing(f"{split} {count:,}" for split, count in run.transitions.items())
    title = f"{path}, version {manifest.version}{f', day {run.day}' if run.day else ''}"
    if seconds is not None:
        title = f"Published {title}, in {seconds:.1f} s" if is_new else f"{title}: built already, from the same input"
    rows = [
        *(_inferred(manifest, Layout.from_json(manifest.inferred), fit) if manifest.inferred else ()),
        ("returns", listing(f"{key} {value}" for key, value in manifest.spec["returns"].items() if value is not None)),
        ("ledger", _balance(run.ledger)),
        ("rewards", _balance(run.reward_ledger) if run.reward_ledger else ""),
        *((f"rewards.{place}", _balance(ledger)) for place, ledger in enumerate(run.reward_ledgers)),
        ("quarantine", listing(f"{count:,} {reason}" for reason, count in run.quarantine.items())),
        ("episodes", _endings(manifest, run)),
        ("transitions", splits),
        *(("notice", notice) for notice in run.notices),
        *(("warning", f"{warning['check']}: {warning['message']}") for warning in run.warnings),
    ]
    lines = [_wrapped(name, text) for name, text in rows if text]
    if "report" in run.files:
        lines.append(f"  {'report':13}{path}/{run.files['report']}")
    how = "batches(1024)" if "transitions" in manifest.schemas else "episodes()"
    if seconds is not None:
        lines.append(f"  {'check':13}rlprep inspect {shlex.quote(path)} [--episode ID]")
    return "\n".join([title, *lines, f"  {'load':13}rlprep.load({path!r}).{how}"])


def short(path: str) -> str:
    """Return a path relative to the working folder if it lies below that, and else as it is."""
    return path.removeprefix(os.getcwd() + "/")  # noqa: PTH109


def printable(text: str) -> str:
    """Spell out unprintable characters, so that a name from a log can neither move the cursor nor break a line."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrapped(name: str, text: str) -> str:
    is_sum, is_prose = name.startswith(("ledger", "rewards")), name in ("notice", "warning")
    kept = _WITHIN_TERM if is_sum else _AFTER_NUMBER if is_prose else _WITHIN_ITEM
    return textwrap.fill(
        kept.sub("\0", printable(text)),
        _WIDTH,
        initial_indent=f"  {name:13}",
        subsequent_indent=" " * 15,
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def _reward_sources(manifest: Manifest, layout: Layout) -> list[str]:
    if not manifest.latest.reward_ledger:
        return list(layout.reward)
    logs = "the reward logs" if len(manifest.latest.reward_ledgers) > 1 else "the reward log"
    # Beside a reward log, the main log need not have the column.
    return [f"{logs} (plus any {listing(layout.reward, 3)} in the main log)" if layout.reward else logs]


def _inferred(manifest: Manifest, layout: Layout, fit: Fit) -> list[tuple[str, str]]:
    """Describe the columns, features and actions that the build used."""
    roles = {
        "mdp_id": layout.ids,
        "sequence_number": [layout.number] if layout.number else [],
        "state_features": [],
        "action": [],
        "reward": _reward_sources(manifest, layout),
    } | {role: [name] for role, name in layout.roles.items()}
    roles |= {role: logged.columns for role, logged in layout.features.items()}
    used = [role if names == [role] else f"{role} = {listing(names, 3)}" for role, names in roles.items() if names]
    scaled = sum(each.type not in _AS_LOGGED for each in fit.state_features or ())
    normalized = (
        "" if not scaled else ", normalized" if scaled == len(manifest.features) else f", {scaled:,} of them normalized"
    )
    return [
        ("columns", "; ".join(used)),
        (
            "features",
            f"{len(manifest.features):,}{normalized}: {listing(manifest.features, 8)}" if manifest.features else "",
        ),
        ("ids", "; ".join(f"{name}: {own.count:,} known, length {own.length:,}" for name, own in fit.ids.items())),
        ("pass-through", listing(layout.passed.names, 8)),
        ("actions", action_space(manifest.action_kind).describe(manifest.actions)),
    ]


def _balance(ledger: dict[str, int]) -> str:
    """Write a ledger as an equation, with the rows that came in on the left and their outcomes on the right."""
    terms = {key: f"{count:,} {key}" for key, count in ledger.items() if count or key == "read"}
    rows_in = " + ".join(terms.pop(key) for key in ("read", "carried_in") if key in terms)
    return f"{rows_in} = {' + '.join(terms.values()) or 0}"


def _endings(manifest: Manifest, run: Run) -> str:
    text = f"{run.endings['terminated']:,} terminated, {run.endings['truncated']:,} truncated"
    if run.endings["unflagged"]:
        count, ending = run.endings["unflagged"], manifest.inferred["unflagged"]
        text += (
            f"; {count:,} had no end flag and {'counts' if count == 1 else 'count'} as {ending} (episodes.unflagged)"
        )
    return text
