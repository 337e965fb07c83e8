from tests.test_docs import blocks


def test_the_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("docs/growth.md", "python")
    exec(example, {})
    assert (tmp_path / "shop/transitions/split=train/ds=2026-03-03").is_dir()
