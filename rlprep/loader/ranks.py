"""This module finds the process's rank in distributed training. Importing it imports torch."""

import os
from typing import NamedTuple

import torch

from rlprep.errors import InputError


class Place(NamedTuple):
    rank: int = 0
    world_size: int = 1


def place_in_group() -> Place | None:
    """Return the place in torch.distributed's process group, or None while there is no group."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return None
    return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())


def current_place() -> Place | None:
    """Return the place in the process group, or else the one that a launcher such as torchrun has announced."""
    if place := place_in_group():
        return place
    rank, size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not (rank and size):
        return None
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise InputError(
            f"the environment has RANK={rank!r} and WORLD_SIZE={size!r}, which is no rank's place.\n"
            "Correct them, or pass rank and world_size."
        )
    return Place(int(rank), int(size))
