"""The summary's lines break between items, never within one."""

import pytest

from rlprep.jobs.summary import _balance, _wrapped

OUTCOMES = ("published", "closing", "duplicate", "no_next_state", "quarantined", "filtered", "carried_out")


@pytest.mark.parametrize("digits", range(3, 12))
def test_a_number_stays_with_its_label(digits):
    count = 10**digits
    terms = [f"{count:,} {name}" for name in OUTCOMES]
    roles = [f"{name} = {count}" for name in OUTCOMES]
    for name, text, items in [
        ("ledger", _balance(dict.fromkeys(("read", *OUTCOMES), count)), terms),
        ("quarantine", ", ".join(terms), terms),
        ("notice", " and ".join(terms), terms),
        ("columns", "; ".join(roles), roles),
    ]:
        lines = _wrapped(name, text).splitlines()
        assert len(lines) > 1 and max(map(len, lines)) <= 118
        assert all(any(item in line for line in lines) for item in items)
        assert " ".join(lines).split() == [name, *text.split()]
