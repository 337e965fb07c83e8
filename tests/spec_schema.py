"""Derives schemas/spec.schema.json from the model. `python -m tests.spec_page` writes it."""

import json
from pathlib import Path

from rlprep.schemas.spec import Spec

FILE = Path(__file__).parents[1] / "schemas" / "spec.schema.json"


def loosened(node):
    """Allow what the model converts: a number as a name, one value for a list of them, and null for a section."""
    if isinstance(node, list):
        return list(map(loosened, node))
    if not isinstance(node, dict):
        return node
    node = {
        "anyOf" if key == "oneOf" else key: loosened(value)
        for key, value in node.items()
        if not (key in ("title", "format") and isinstance(value, str))
    }
    if "$ref" in node:
        node.pop("default", None)
    if node.get("type") == "string" and not node.keys() & {"enum", "const", "pattern"}:
        node["type"] = ["string", "number", "boolean"]
    if node.get("type") == "array" and "$ref" not in node.get("items", {"$ref": ""}):
        one = node.pop("items")
        node["anyOf"] = [{"type": node.pop("type"), "items": one}, one]
    if node.get("type") == "object" and "properties" in node:
        node["type"] = ["object", "null"]
    return node


def schema():
    opening = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "rlprep spec"}
    return json.dumps(opening | loosened(Spec.model_json_schema()), indent=1) + "\n"
