from in_lerobot import read  # noqa: F401
