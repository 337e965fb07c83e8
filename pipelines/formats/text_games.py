"""This module reads text games from train.json, valid.json and test.json, each an array of sequences of steps."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from rlprep.errors import listing
from rlprep.pipelines.codecs.damage import DamageError, entry, library_decoding, reading
from rlprep.pipelines.sources.base import File, Source
from rlprep.pipelines.sources.episodic.episode import EMPTY_EPISODES, Episode
from rlprep.pipelines.sources.episodic.source import EpisodeSplit, id_prefixes, make_source, read_json
from rlprep.schemas.spec import Spec
from rlprep.storage import open_file

_FILES = ("train.json", "valid.json", "test.json")
# Carried as observations, so that the last row of a sequence keeps them too.
_TEXTS = ["observation", "previous_action", "candidate_actions", "candidate_observations"]
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\[")  # a log's array holds objects, not arrays


def open_source(files: list[File], spec: Spec) -> Source | None:
    prefix_of = id_prefixes(files)
    named = [file for name in _FILES for file in files if posixpath.basename(file.path) == name]
    if not any(map(_holds_sequences, named)):
        return None
    input_splits = []
    for file in named:
        stem = file.path.removesuffix(".json")
        read = partial(_episodes, file.path, prefix_of(stem))
        input_splits.append(EpisodeSplit(file.path, file.size, read, posixpath.basename(stem)))
    columns = {"observations": _TEXTS, "possible_actions": "candidate_actions"}
    others = [
        file.name for file in files if file.path.endswith(".json") and file not in named and _holds_sequences(file)
    ]
    notices = [f"Only {listing(_FILES)} are read, and not: {listing(others)}."] if others else []
    return make_source("textworld", input_splits, spec, defaults={"columns": columns}, notices=notices)


def _holds_sequences(file: File) -> bool:
    with open_file(file.path) as stream:
        return bool(_OPENING.match(stream.read(4096)))


def _episodes(path: str, prefix: str) -> Iterator[Episode]:
    with reading(path):
        sequences = read_json(path)
        if not isinstance(sequences, list):
            raise DamageError("it is not an array of sequences")
    for number, steps in enumerate(sequences):
        name, share = f"{prefix}{number}", (number + 1) / len(sequences)
        if steps == []:
            yield Episode(name, number, share, {}, None, False, False, notices=[EMPTY_EPISODES])
            continue
        with reading(path, f"episode {number}"):
            if not isinstance(steps, list):
                raise DamageError("it is not an array of steps")
            offered = [entry(step, "candidates", list) for step in steps]
            previous = _texts([entry(step, "previous_action") for step in steps], pa.string())
            observation = _texts(list(map(_feedback, steps)), pa.string())
            actions = [[entry(candidate, "action") for candidate in candidates] for candidates in offered]
            outcomes = [list(map(_feedback, candidates)) for candidates in offered]
            columns = {
                "previous_action": previous,
                "candidate_actions": _texts(actions, pa.list_(pa.string())),
                "candidate_observations": _texts(outcomes, pa.list_(pa.string())),
            }
        action, is_over = previous[1:] if len(steps) > 1 else None, not offered[-1]
        yield Episode(name, number, share, observation, action, is_over, not is_over, columns)


def _feedback(holder: Any) -> Any:
    return entry(entry(holder, "observation"), "feedback")


def _texts(values: list[Any], kind: pa.DataType) -> pa.Array:
    with library_decoding():
        return pa.array(values, kind)
