"""Says which columns of the decoded steps hold packed entries, and what the keys of those entries stand for."""

from dataclasses import dataclass

from rlprep.pipelines.decode.layout import Tokens
from rlprep.pipelines.decode.vocabulary import Token, check_size


@dataclass(frozen=True)
class Packing:
    """There are two spaces of keys, "state" and "action", each with a vocabulary of its own."""

    spaces: dict[str, str]  # the space of each packed column
    feature_spaces: tuple[str, ...]  # those whose entries are features, as opposed to discrete actions
    tokens: Tokens  # what the sample showed, with which every task's vocabularies begin
    known: dict[str, set[str] | None]  # each space's features, if they do not depend on the data
    fitted: tuple[str, ...]  # the spaces that an earlier day or `features.from` has settled, categories and all
    logged_time: str | None  # the column that passes the timestamp through, in which repeats of a row may differ

    def columns_of(self, space: str) -> list[str]:
        return [name for name, its in self.spaces.items() if its == space]

    def check_size(self, space: str, tokens: list[Token]) -> None:
        """Refuse features that would make too many columns."""
        if space in self.feature_spaces and space not in self.fitted:
            known = self.known[space]
            check_size((token for token in tokens if known is None or token[0] in known), space)
