import pytest

from tests.growth.projects import growing


@pytest.fixture
def new(tmp_path):
    """Makes a project with both keys set, from changes to a small spec."""
    return lambda **changes: growing(tmp_path, **changes)
