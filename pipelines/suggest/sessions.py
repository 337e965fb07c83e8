"""This module looks for sessions in a log that has users and times, and no ids of episodes."""

import numpy as np

from rlprep.pipelines.kernels.segments import Floats
from rlprep.pipelines.suggest import names
from rlprep.pipelines.suggest.endings import EndFlags
from rlprep.pipelines.suggest.fields import Field
from rlprep.pipelines.suggest.logged_ids import repeated_ids
from rlprep.pipelines.suggest.orders import Order, is_key, names_decisions
from rlprep.pipelines.suggest.roles import Roles
from rlprep.pipelines.suggest.streams import Verdict
from rlprep.schemas.spec import microseconds

_USUAL_GAP = "30m"
_GAPS = (_USUAL_GAP, "1h", "10m", "2h", "5m", "6h", "1m", "12h", "1d", "10s", "3d", "7d", "30d")  # likeliest first
_APART = 30  # a pause between sessions is at least this many times as long as one within them


def by_sessions(roles: Roles, flags: EndFlags) -> Verdict | None:
    """Take a user's bursts of rows for episodes, unless the log is made for judging single decisions."""
    for time in roles.of("timestamp"):
        ids = (each for each in repeated_ids(roles, time) if each.is_named(names.PRODUCER) or "id" in each.words)
        if user := next((each for each in ids if is_key(roles, [each, time])), None):
            gap = gap_between_bursts(user, time)
            cut = {"flags": True} if flags.fields else {}
            why = f"the rows of one {user.path} are a stream of sessions"
            order = Order(roles, [user], time, flags.rows, why, cut | {"gap": gap or _USUAL_GAP})
            sign = f"the rows of one {user.path} {'come in bursts' if gap else f'can be ordered by {time.path}'}"
            doubt = f"{sign}, and they are episodes only if an action affects the later ones"
            return Verdict(order, bool(gap and _ends_bursts(order, gap)) and not names_decisions(roles), doubt)
    return None


def _ends_bursts(order: Order, gap: str) -> bool:
    """Say whether a long pause follows most of the flags, if there are any."""
    ends, seconds = order.steps.ends, _seconds(order.number)
    return bool(((seconds[order.steps.next[ends]] - seconds[ends]) * 1e6 > microseconds(gap)).sum() >= 0.9 * len(ends))


def _seconds(time: Field) -> Floats:
    """A number's size tells its unit, from seconds to nanoseconds."""
    return time.numbers / 1000 ** np.searchsorted([1e11, 1e14, 1e17], np.nan_to_num(np.abs(time.numbers)).max())


def gap_between_bursts(user: Field, time: Field) -> str | None:
    """Return a duration that parts the short pauses between a user's rows from the long ones, if both occur."""
    seconds = _seconds(time)
    order = np.lexsort((seconds, user.codes))
    pauses = np.diff(seconds[order])[(np.diff(user.codes[order]) == 0) & user.present[order][1:]]
    logs = np.sort(np.log(pauses[pauses > 0]))
    if len(logs) < 10:
        return None
    # Otsu's method: the split with the most variance between its two sides.
    short, sums = np.arange(1, len(logs)), np.cumsum(logs)[:-1]
    apart = (logs.sum() - sums) / (len(logs) - short) - sums / short
    best = int((short * (len(logs) - short) * apart**2).argmax())
    if apart[best] < np.log(_APART) or min(short[best], len(logs) - short[best]) < 3:
        return None

    def misplaced(gap: str) -> int:
        count = abs(np.searchsorted(logs, np.log(microseconds(gap) / 1e6), "right") - short[best])
        return int(count) if count > 0.001 * len(logs) else 0

    return min(_GAPS, key=misplaced)
