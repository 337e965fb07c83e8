import pytest

from tests.test_docs import blocks, shell


@pytest.mark.engine
def test_the_page_runs_and_shows_real_output(tmp_path, monkeypatch):
    for script, shown in zip(blocks("docs/explain.md", "sh"), blocks("docs/explain.md", "text"), strict=True):
        assert shown in shell(script, tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/explain.md", "python")), {})
