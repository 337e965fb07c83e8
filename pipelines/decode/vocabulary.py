"""Sparse entries refer to features and actions by number, and a vocabulary holds their names."""

from collections import Counter
from collections.abc import Iterable

from rlprep.errors import InputError
from rlprep.schemas.limits import MAX_CATEGORIES, MAX_FEATURES
from rlprep.transform.values import LISTED

Token = tuple[str, str | None]  # a feature and perhaps one of its categories, or a discrete action and None
HASHED = " (as a hash)"  # ends the name of a string feature in a carried row that was read while it was left out


class Vocabulary:
    """This numbers names. Every task starts from the sample's tokens, so that blocks seldom need renumbering."""

    def __init__(self, shared: Iterable[Token] = ()) -> None:
        self.tokens = list(shared)
        self._keys = {token: key for key, token in enumerate(self.tokens)}

    def key(self, name: str, category: str | None = None) -> int:
        key = self._keys.setdefault((name, category), len(self.tokens))
        if key == len(self.tokens):
            self.tokens.append((name, category))
        return key


def check_size(tokens: Iterable[Token], what: str) -> None:
    """Refuse a set of features that would make too many columns."""
    widths = Counter(name for name, category in tokens if category != LISTED)
    for name, count in widths.most_common(1):
        if count > MAX_CATEGORIES:
            raise InputError(
                f'the {what} feature "{name}" has over {MAX_CATEGORIES:,} distinct values, so it is probably an id.\n'
                "Leave it out of the features, and list it in columns.keep, or in features.ids for an embedding. "
                f"If it is a number written as text, set columns.types: {{{name}: float64}}."
            )
    if widths.total() > MAX_FEATURES:
        raise InputError(
            f"the log has over {MAX_FEATURES:,} {what} features, and each would be a dense column.\n"
            "Choose some in features.names, or list the column in columns.observations."
        )
