from dataclasses import dataclass

import pytest
import yaml

from rlprep.pipelines.suggest import suggest_spec
from tests.logs import Built


@dataclass
class Suggested:
    text: str
    notices: str
    spec: dict
    built: Built

    @property
    def columns(self):
        return self.spec["columns"]

    @property
    def episodes(self):
        return self.spec.get("episodes") or {}

    @property
    def returns(self):
        return sorted(row["total_reward"] for row in self.built.read("episodes"))

    @property
    def lengths(self):
        return sorted(row["length"] for row in self.built.read("episodes"))


@dataclass
class _Whole:
    """A section that `Built` takes as it is, though it may be a list."""

    value: object

    def __ror__(self, _):
        return self.value


@pytest.fixture
def init(tmp_path_factory):
    """Runs init on some paths, and builds its spec with no edit but for where the output goes."""

    def run(*paths, **given):
        suggestion = suggest_spec(list(map(str, paths)), given.items())
        assert suggestion.problem is None, suggestion.text
        spec = {name: keys for name, keys in yaml.safe_load(suggestion.text).items() if keys}
        folder = tmp_path_factory.mktemp("dataset")
        sections = spec | {"output": {"tables": ["transitions", "episodes"]}, "checks": {"enabled": False}}
        built = Built(paths[0], folder, sections | {"rewards": _Whole(spec.get("rewards", {}))})
        assert not built.ledger["quarantined"], suggestion.text
        return Suggested(suggestion.text, "\n".join(suggestion.notices), spec, built)

    return run
