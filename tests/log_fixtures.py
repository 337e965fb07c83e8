import itertools

import pytest

from tests.logs import ROWS, Built


@pytest.fixture
def build(tmp_path):
    """Builds a path or data in this process. Keywords are sections of the spec."""
    count = itertools.count()

    def run(source, **sections):
        return Built(source, tmp_path / f"_out{next(count)}", sections)

    return run


@pytest.fixture
def write(tmp_path):
    def run(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return run


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """The transitions of `ROWS`, which test_sources.py checks against values worked out by hand."""
    return Built(ROWS, tmp_path_factory.mktemp("clean"), {}).rows
