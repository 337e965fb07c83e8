"""These notices name the feature values and names that reach the dataset in a form that may surprise their author."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator

from rlprep.errors import counted, listing
from rlprep.pipelines.decode.vocabulary import Token
from rlprep.pipelines.stages.job import JobResult
from rlprep.transform.values import NULL_LIKE

_SEVERAL_NUMBERS = re.compile(r"-?\d[\d.e+-]*+([ ,;|]+-?\d[\d.e+-]*+)+")


def value_notices(result: JobResult) -> Iterator[str]:
    stats, fit = result.stats, result.fitted.fit
    used = {(space, each.name) for space, features in fit.by_space.items() for each in features}
    if rounded := Counter({key: count for key, count in stats.rounded.items() if key in used}):
        yield (
            f"float32 cannot tell {_values_in(rounded)} from their neighbours, since they are above 16,777,216; "
            "subtract an offset from a time, and put an id in columns.keep"
        )
    if clamped := sum((each.clamped for each in result.written), Counter[tuple[str, str]]()):
        yield (
            f"normalization clamped {_values_in(clamped)}, which lie outside the range or the values of their "
            "feature's type; choose another in features.types"
        )
    if unseen := sum((each.unseen for each in result.written), Counter[str]()):
        shown = listing(f"{count:,} of {name}" for name, count in sorted(unseen.items()))
        yield f"ids that train lacks, or holds less often than min_count, are stored as 1: {shown}"
    for space in ("state", "action"):
        counts = stats.met(space)
        is_discrete = space == "action" and fit.actions is not None
        own = Counter({token: count for token, count in counts.items() if is_discrete or (space, token[0]) in used})
        yield from _look_alikes(own, "actions" if is_discrete else f"{space} features")
        yield from _doubtful_categories(own)


def _values_in(counts: Counter[tuple[str, str]]) -> str:
    names = [name if space == "state" else f"action.{name}" for space, name in sorted(counts)]
    return f"{counted(counts.total(), 'value')} of {listing(names, 5)}"


def _look_alikes(counts: Counter[Token], what: str) -> Iterator[str]:
    groups = defaultdict(list)
    for name, category in sorted(counts, key=str):
        groups[_skeleton(name), category and _skeleton(category)].append((name, category))
    if alike := [group for group in groups.values() if len(group) > 1]:
        shown = (
            " and ".join(ascii(name if text is None else f"{name}={text}") for name, text in group[:3])
            for group in alike
        )
        values = sum(counts[token] for group in alike for token in group)
        yield (
            f"{what} that differ only by case, spacing or Unicode form are kept apart, "
            f"with {counted(values, 'value')}: {listing(shown, 3)}"
        )


def _skeleton(text: str) -> str:
    """Return a name without its case, spaces and invisible characters, and with one encoding for its accents."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    return "".join(char for char in folded if unicodedata.category(char) not in ("Zs", "Cc", "Cf"))


def _doubtful_categories(counts: Counter[Token]) -> Iterator[str]:
    nulls = Counter({token: count for token, count in counts.items() if token[1] in NULL_LIKE})
    vectors = Counter({token: count for token, count in counts.items() if _SEVERAL_NUMBERS.fullmatch(token[1] or "")})
    for found, advice in ((nulls, "leave a cell empty for a null"), (vectors, "write a vector in brackets")):
        if found:
            shown = listing((f"{name}={text}" for name, text in sorted(found)), 3)
            yield f"{counted(found.total(), 'value')} such as {shown} are read as categories; {advice}"
