"""Sizes past which input is refused. docs/limits.md gives the reasons."""

MAX_FEATURES = 100_000
MAX_CATEGORIES = 1_000
MAX_ACTIONS = 100_000
MAX_NESTING = 32
MAX_LINE_BYTES = 64 << 20
MAX_JSON_ARRAY_BYTES = 512 << 20
MAX_SPEC_BYTES = 4 << 20
MAX_EPISODE_BYTES = 1 << 30
