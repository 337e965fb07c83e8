import json
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import jsonschema
import pytest
import yaml

from tests import spec_schema
from tests.support import cli, step, write_lines
from tests.test_docs import PAGES, ROOT, blocks


def problems(keys, file=spec_schema.FILE):
    keys = json.loads(json.dumps(keys, default=str))  # an editor reads a date as text
    return [each.message for each in jsonschema.Draft202012Validator(json.loads(file.read_text())).iter_errors(keys)]


def test_it_is_that_of_the_model():
    assert spec_schema.FILE.read_text() == spec_schema.schema(), "run: python -m tests.spec_page"
    jsonschema.Draft202012Validator.check_schema(json.loads(spec_schema.schema()))


def test_every_spec_in_the_manual_fits_it():
    specs = [block for page in PAGES for block in blocks(page, "yaml")]
    specs += [file.read_text() for file in (ROOT / "examples").rglob("*.yaml")]
    assert len(specs) > 15
    assert {text: found for text in specs if (found := problems(yaml.safe_load(text)))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "retruns: {gamma: 1}",
        "returns: {gamma: 2}",
        "rewards: [{path: a, combine: all}]",
        "episodes: {cut: {flag: true}}",
        "output: {tables: steps}",
    ],
)
def test_a_wrong_spec_does_not(text):
    assert problems(yaml.safe_load(text))


def test_init_points_to_it(tmp_path):
    text = cli("init", write_lines(tmp_path / "log.jsonl", [step("A", 0), step("A", 1)])).stdout
    uri = re.match(r"# yaml-language-server: \$schema=(\S+)\n", text)[1]
    assert problems(yaml.safe_load(text), Path(unquote(urlparse(uri).path))) == []
