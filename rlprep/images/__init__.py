"""This package packs images into clips and decodes them again. `rlprep.schemas.images` says how they are stored."""
