"""This module writes the dataset card, a README whose header tells Hugging Face where the shards are."""

import re

import yaml

from rlprep.errors import listing
from rlprep.schemas.images import has_encoded_images
from rlprep.schemas.manifest import LEDGER_IN, LEDGER_OUT, Manifest
from rlprep.schemas.tables import TABLES, decode_schema
from rlprep.text import escape_controls

TAG = "rlprep"


def dataset_card(manifest: Manifest) -> str:
    """Return the card for the dataset's own folder."""
    usage = ["import rlprep", "", 'data = rlprep.load("PATH_OF_THIS_FOLDER", split="train")']
    licence = escape_controls(manifest.spec["about"]["license"] or "")
    return _card(manifest, licence, manifest.latest.notices, usage)


def hub_card(manifest: Manifest, repo: str) -> str:
    """Return the card for a repository on the Hub. It has no notices, which may quote the log and name its files."""
    usage = ["import datasets", "", f'data = datasets.load_dataset("{repo}")']
    # The Hub takes only its own ids, which are in lower case. The body still gives the licence as it was written.
    licence = (manifest.spec["about"]["license"] or "").strip().lower()
    return _card(manifest, licence if re.fullmatch(r"[a-z0-9.+_-]*", licence) else "other", [], usage)


def _card(manifest: Manifest, licence: str, notices: list[str], usage: list[str]) -> str:
    about, returns = manifest.spec["about"], manifest.spec["returns"]
    erasure = f", erased in version {manifest.erased_in}" if manifest.erased_in else ""
    configs = [
        {
            "config_name": table,
            # Hugging Face keys its cache by the config, so this makes it see a rebuild or an erasure.
            "description": f"rlprep build {manifest.build_id}{erasure}",
            "data_files": [
                {"split": split, "path": f"{table}/split={split}/**/part-*.parquet"}
                # Hugging Face fails on a split with no file. With no split at all, it would load any file it finds.
                for split in [split for split in manifest.splits if manifest.shards_of(table, split)] or ["train"]
            ],
        }
        for table in TABLES
        if table in manifest.schemas
    ]
    header = {
        "tags": ["reinforcement-learning", TAG],
        "configs": [each | {"default": True} for each in configs[:1]] + configs[1:],
    }
    header |= {"license": licence} if licence else {}
    lines = [
        "---",
        yaml.safe_dump(header, sort_keys=False).strip(),
        "---",
        "",
        "# Logged decisions, prepared by rlprep",
        "",
    ]
    lines += [_plain(about["description"]), ""] if about["description"] else []
    facts = {
        "Version": manifest.version,
        "Days": " to ".join(dict.fromkeys(run.day for run in (manifest.runs[0], manifest.runs[-1]) if run.day)),
        "Homepage": about["homepage"],
        "Licence": about["license"],
        "Supervised keys": listing(about["supervised_keys"] or ()),
        "Discounting": listing(f"{key} {value}" for key, value in returns.items() if value is not None),
        "Images": has_encoded_images(manifest) and "encoded; rlprep.load gives pixels, and other tools only their keys",
        "Features": listing(manifest.features),
        f"Actions ({manifest.action_kind})": listing(manifest.actions),
    }
    lines += [f"- {name}: {_line(value)}" for name, value in facts.items() if value]
    lines += [f"- {_line(notice)}" for notice in notices]
    lines += ["", "```python", *usage, "```"]
    lines += ["", "## Ledger of the latest build", "", "| Rows | Count |", "|---|---|"]
    lines += [f"| {key} | {manifest.latest.ledger[key]:,} |" for key in (*LEDGER_IN, *LEDGER_OUT)]
    for table, schema in manifest.schemas.items():
        rows = (
            f"{split} {sum(shard.rows for shard in manifest.shards_of(table, split)):,}" for split in manifest.splits
        )
        lines += ["", f"## {table}", "", f"Rows: {listing(rows)}.", "", "| Column | Type |", "|---|---|"]
        lines += [f"| {_line(field.name)} | {_line(field.type)} |" for field in decode_schema(schema)]
    if about["citation"]:
        lines += ["", "## Citation", "", *(f"    {line}" for line in escape_controls(about["citation"]).splitlines())]
    return "\n".join(lines) + "\n"


def _line(value: object) -> str:
    return _plain(" ".join(str(value).split()))


def _plain(text: str) -> str:
    """Escape a text so that Markdown shows it as it was written."""
    return re.sub(r"([\\`*\[\]<>|#&]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", escape_controls(text))
