"""An action space that only the registry knows of must load, and show in `rlprep inspect`."""

import pytest

import rlprep
from rlprep import Batch, InputError
from rlprep.jobs import inspection
from rlprep.pipelines.actions import ACTION_SPACES
from rlprep.pipelines.actions.base import ActionSpace
from rlprep.pipelines.decode import scalars
from rlprep.schemas.manifest import read_manifest
from rlprep.storage import Folder
from tests.loader import logs
from tests.loader.logs import plain, stored


class Commands(ActionSpace):
    def decode(self, values, name, untyped, features):
        return scalars.texts(values, name, untyped)

    @staticmethod
    def describe(names):
        return "shell commands"

    @staticmethod
    def show(names, row):
        return f"$ {row['action']}"


def test_it_loads_and_is_inspected(tmp_path, monkeypatch):
    monkeypatch.setitem(ACTION_SPACES, "commands", f"{__name__}:Commands")
    log = logs.with_candidates(lambda rng: f"ls {rng.integers(9)}")
    logs.build(tmp_path, log, 500, actions={"kind": "commands"})
    data = rlprep.load(tmp_path)
    assert plain(Batch.cat(data.batches(9, shuffle=False))) == stored(tmp_path).to_pydict()
    assert [episode.acts for episode in data.episodes()] == plain(stored(tmp_path, "episodes")["action"])
    assert data.sample(3, width=6).possible_actions.shape == (3, 6)
    with pytest.raises(InputError, match="needs discrete actions"):
        data.batches(9, one_hot_action=True)

    folder = Folder(tmp_path)
    manifest = read_manifest(folder)
    assert "shell commands" in inspection.dataset_text(folder, manifest, inspection.dataset_facts(folder, manifest))
    texts = [inspection.episode_text(manifest, inspection.episode_facts(folder, manifest, f"e{n}")) for n in range(4)]
    assert f"$ {log[0]['action']}" in texts[0]
    # Only the third episode is truncated with no final state.
    assert ["one more step" in text for text in texts] == [False, False, True, False]
