from rlprep.jobs.submission import Submission
from rlprep.pipelines.planning.specs import load_spec

SPEC = """
input: {path: "logs/{ds}", where: {site: [1, a]}, derive: {big: "x > 1"}, transform: "prep:clean"}
output: {path: data}
columns: {mdp_id: [user, site], reward: null}
episodes: {idle_timeout: 90m, cut: {gap: 30s}}
rewards: [{path: clicks, window: 1h}, {path: orders, key: {request: id}}]
lookups: {item: {path: items.csv, key: action}}
features: {from: features.json, ids: {item: {length: 2}}}
splits: {time: {valid: 2026-03-01, test: 2026-03-02T12:00:00Z}}
"""


def test_a_driver_elsewhere_gets_the_same_spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    spec = load_spec(tmp_path / "spec.yaml")
    sent = load_spec(Submission.decoded(Submission.of(spec).encoded()).spec)
    assert sent.output.path == str(tmp_path / "data")
    assert sent.model_dump(mode="json", exclude_unset=True) == spec.model_dump(mode="json", exclude_unset=True)
