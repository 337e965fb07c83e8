"""This module makes text from logs, specs and file names safe to show on a terminal or a page."""

import re

# All control characters but the tab and the line feed, those that reorder or break a line, and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """Spell out each character that could move the cursor or hide other text, as Python would. Lines stay lines."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
