"""The commands print through this module, so that no name from a log or a folder can control the terminal."""

import sys

from rlprep.text import escape_controls


def show(text: str, end: str = "\n") -> None:
    """Print a command's result on stdout."""
    print(escape_controls(text), end=end, flush=True)


def tell(text: str) -> None:
    """Print a notice, an error or progress on stderr."""
    print(escape_controls(text), file=sys.stderr)
