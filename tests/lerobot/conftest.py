import pytest

from tests.lerobot.helpers import build, copied


@pytest.fixture(scope="session")
def pick(corpus):
    return corpus / "lerobot" / "pick_v3_rewards"


@pytest.fixture(scope="session")
def built(corpus, tmp_path_factory):
    """Builds a set of the corpus once for each way of storing images. Tests must not change the result."""
    home = tmp_path_factory.mktemp("lerobot")

    def folder(name, images):
        if not (path := home / f"{name}-{images}").exists():
            build(corpus / "lerobot" / name, path, images)
        return path

    return folder


@pytest.fixture
def v3(pick, tmp_path):
    return copied(pick, tmp_path / "pick")


@pytest.fixture
def v21(corpus, tmp_path):
    return copied(corpus / "lerobot" / "stack_v21", tmp_path / "stack")
