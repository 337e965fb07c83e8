from functools import partial

import pytest

from tests.incremental.project import Project


@pytest.fixture
def new(tmp_path):
    """Makes a project from changes to a small spec."""
    return partial(Project, tmp_path)
