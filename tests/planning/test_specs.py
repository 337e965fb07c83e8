import pytest

from rlprep.pipelines.planning.specs import load_spec, parse_override
from rlprep.schemas.limits import MAX_SPEC_BYTES
from tests.logs import refused

YAML = "input:\n  path: logs\nactions:\n  names: [no, on, 007, 1:30, 7]\nreturns:\n  gamma: 9e-1\nsplits:\n"
NAMES = '["no", "on", "007", "1:30", 7]'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("spec.yaml", YAML),
        ("spec.YML", "\ufeff---\n" + YAML.replace("\n", "  # why\r\n")),
        ("spec.toml", f'[input]\npath = "logs"\n[actions]\nnames = {NAMES}\n[returns]\ngamma = 0.9\n'),
        (
            "spec.json",
            f'{{"input": {{"path": "logs"}},\t"actions": {{"names": {NAMES}}}, "returns": {{"gamma": 0.9}}}}',
        ),
    ],
)
def test_each_format_gives_the_same_spec(write, tmp_path, name, text):
    spec = load_spec(write(name, text))
    assert (spec.input.path, spec.returns.gamma) == (str(tmp_path / "logs"), 0.9)
    assert spec.actions.names == ["no", "on", "007", "1:30", "7"]


def test_an_override_wins_and_starts_at_the_working_folder(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = load_spec(write("specs/a.yaml", YAML), map(parse_override, ["input.path=other", "returns.n_step=3"]))
    assert (spec.input.path, spec.returns.gamma, spec.returns.n_step) == (str(tmp_path / "other"), 0.9, 3)
    with refused("dotted.key=yaml_value"):
        parse_override("returns.gamma")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "returns: {gama: 1}", "returns.gama: unknown key. Did you mean gamma"),
        ("a.yaml", "returns: {gamma: high}", "returns.gamma: .*not 'high'"),
        ("a.yaml", "seed: 1\nseed: 2", "seed is given twice"),
        ("a.json", '{"seed": 1, "seed": 2}', "seed is given twice"),
        ("a.yaml", "input:\n\tpath: x", "line 2"),
        ("a.yaml", "- a", "not a mapping"),
        ("a.yaml", "seed: !!python/name:os.getcwd", "cannot read the spec"),
        ("a.yaml", "a: &a [[1]]\nb: *a", "alias"),
        ("a.yaml", "input: {path: ~nobody-has-this-name/logs}", "no user's home"),
        ("a.yaml", "seed: 1".encode("utf-16"), "UTF-8"),
        pytest.param("a.yaml", "#" * (MAX_SPEC_BYTES + 1), "at most 4 MB", id="large"),
    ],
)
def test_refusals_name_the_cause(write, name, text, message):
    with refused(message):
        load_spec(write(name, text))


def test_a_remote_spec_is_refused_without_being_shown():
    with refused("^the spec must be a local file") as caught:
        load_spec("s3://name:hidden@bucket/spec.yaml")
    assert "hidden" not in str(caught.value)
