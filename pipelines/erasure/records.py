"""This module takes forgotten values out of what describes a dataset: its spec, notices, measures and reports."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import orjson
import pyarrow as pa

from rlprep.pipelines.erasure.censor import GONE, Censor
from rlprep.pipelines.erasure.target import Target, among
from rlprep.pipelines.publishing.commit import Publication
from rlprep.schemas.manifest import Manifest, Run
from rlprep.transform.values import text_of

_FREE_TEXT = {"path", "from", "suite", "filter", "derive", "about"}  # the keys of a spec, at any depth


class Records:
    def __init__(self, censor: Censor) -> None:
        self._censor = censor
        self._known: dict[str, str] = {}  # most texts are the same on every day

    def texts(self, value: Any) -> Any:
        """Censor every string in JSON, other than its keys."""
        met: list[str] = []
        _mapped(value, met.append)
        new = sorted(set(met) - self._known.keys())
        self._known.update(zip(new, self._censor.prose(new), strict=True))
        return value if all(self._known[text] == text for text in met) else _mapped(value, self._known.__getitem__)

    def described(self, manifest: Manifest) -> Manifest:
        """Return the manifest with its spec, those of its earlier days and its layout censored."""
        inferred = manifest.inferred
        if inferred:
            kinds = {
                space: {kind: self._censor.names(names) for kind, names in own.items()}
                for space, own in inferred["kinds"].items()
            }
            inferred = inferred | {"kinds": kinds}
        runs = [
            replace(
                run, spec={name: own for name, own in self._spec(manifest.spec_of(run)).items() if name in run.spec}
            )
            if run.spec
            else run
            for run in manifest.runs
        ]
        return replace(manifest, spec=self._spec(manifest.spec), inferred=inferred, runs=runs)

    def _spec(self, stored: dict[str, Any]) -> dict[str, Any]:
        spec: dict[str, Any] = self._free_text(stored)
        for section, keys in renamed_keys(self._censor, spec).items():
            spec[section] = spec[section] | keys
        where = {name: self._allowed(name, own) for name, own in spec["input"]["where"].items()}
        return spec | {"input": spec["input"] | {"where": where}}

    def noted(self, run: Run) -> Run:
        """Return the run with its notices and warnings censored."""
        warnings = [each | {"message": self.texts(each["message"])} for each in run.warnings]
        return replace(run, notices=self.texts(run.notices), warnings=warnings)

    def measures(self, stored: dict[str, Any], target: Target) -> dict[str, Any]:
        """Return a build's measures, as JSON, without the forgotten names and the rows of forgotten episodes."""
        censor, features, rows = self._censor, stored["features"], stored["quarantined"]
        ids = pa.array([row["mdp_id"] for row in rows], pa.string())
        goes, lines = target.names(ids) | among(ids, target.logged), censor.lines([row["text"] for row in rows])
        return stored | {
            "features": [
                each | {"name": name, "categories": each["categories"] and self._categories(each)}
                for each, name in zip(features, censor.names([each["name"] for each in features]), strict=True)
            ],
            "actions": dict(zip(censor.values(list(stored["actions"])), stored["actions"].values(), strict=True)),
            "quarantined": [
                row | {"text": line, "file": self.texts(row["file"])}
                for row, line, is_gone in zip(rows, lines, goes, strict=True)
                if not is_gone
            ],
            **self.texts({key: stored[key] for key in ("leaks", "drift", "verdicts", "newcomers") if key in stored}),
        }

    def _categories(self, feature: dict[str, Any]) -> dict[str, int]:
        found = self._censor.found(pa.array(list(feature["categories"]), pa.string()), feature["name"])
        return dict(item for item, is_gone in zip(feature["categories"].items(), found, strict=True) if not is_gone)

    def _free_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: _mapped(own, self._written) if key in _FREE_TEXT else self._free_text(own)
                for key, own in value.items()
            }
        return list(map(self._free_text, value)) if isinstance(value, list) else value

    def _written(self, text: str) -> str:
        """Censor a path or an expression, which `why` must be able to use again if it has no forgotten value."""
        return self._censor.prose([text], in_quotes=self._censor.names_a_column(text))[0]

    def _allowed(self, name: str, values: list[Any]) -> list[Any]:
        found = self._censor.found(pa.array(list(map(text_of, values)), pa.string()), name)
        return [GONE if is_gone else value for value, is_gone in zip(values, found, strict=True)]


def renamed_keys(censor: Censor, spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by section, the keys of a spec that name a forgotten feature or action, with its placeholder instead."""
    changes: dict[str, dict[str, Any]] = {}
    for section, key in (("features", "names"), ("features", "types"), ("columns", "types"), ("actions", "names")):
        old = spec[section].get(key) or []
        if (new := (censor.values if section == "actions" else censor.names)(list(old))) != list(old):
            own = dict(zip(new, old.values(), strict=True)) if isinstance(old, dict) else new
            changes.setdefault(section, {})[key] = own
    return changes


def with_reports(into: Publication, records: Records, target: Target, manifest: Manifest, run: Run) -> Run:
    """Return the run censored. If its measures or its report had a forgotten value, new files take their place."""
    noted, folder = records.noted(run), into.folder
    if "measures" not in run.files:
        return noted
    try:
        measures = records.measures(stored := orjson.loads(folder.read(run.files["measures"])), target)
        if measures == stored and noted == run:
            return run
    except (FileNotFoundError, orjson.JSONDecodeError, KeyError, TypeError):  # what cannot be searched must go
        return replace(noted, files={key: path for key, path in run.files.items() if key not in ("measures", "report")})
    from rlprep.pipelines.quality.measures import read_measures
    from rlprep.pipelines.quality.report import render_report

    home = f"{into.directory}/{run.day}" if run.day else into.directory
    noted = replace(noted, files=run.files | {"measures": f"{home}/measures.json", "report": f"{home}/report.html"})
    folder.write(noted.files["measures"], orjson.dumps(measures))
    days = [each for each in manifest.runs if (each.day or "") <= (run.day or "")]
    page = render_report(folder, manifest.spec, into.version, noted, days, read_measures(folder, noted))
    folder.write(noted.files["report"], page)
    return noted


def _mapped(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(own, change) for key, own in value.items()}
    if isinstance(value, list):
        return [_mapped(own, change) for own in value]
    return change(value) if isinstance(value, str) else value
