"""The reward join and the rules of days, a row at a time. It shares no code with rlprep. Times are in hours."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

COMBINE = {"sum": sum, "max": max, "first": lambda values: values[0], "last": lambda values: values[-1]}


@dataclass(frozen=True)
class Rules:
    kind: str  # episodes, continuing or bandit
    grace: int
    idle: int
    memory: int  # days
    window: int | None  # None: no reward log
    combine: str
    default: float
    n_step: int
    horizon: int | None
    clock: str  # steps, numbers or time
    tick: int
    latest_wins: bool
    cut: int | None  # where a time split begins
    max_steps: int | None


@dataclass(frozen=True)
class Step:
    id: str
    number: int
    hour: int
    action: str | None
    reward: float | None
    terminated: bool = False
    probability: float = 0.5
    state: tuple = ()

    @property
    def values(self):
        return replace(self, hour=0)


@dataclass(frozen=True)
class Reward:
    id: str
    number: int | None
    hour: int
    value: float


@dataclass
class Day:
    ledger: Counter = field(default_factory=Counter)  # `published` includes `no_next_state`
    reward_ledger: Counter = field(default_factory=Counter)
    quarantine: Counter = field(default_factory=Counter)
    steps: dict = field(default_factory=dict)  # (id, number): (reward, step_index)


@dataclass
class Progress:
    day: int
    through: float = -math.inf
    steps: int = 0


class Reference:
    """Call `run` for each day in turn, or once with no day for a full build."""

    def __init__(self, rules):
        self.rules, self.carried, self.carried_rewards = rules, [], []
        self.progress, self.seen, self.spoiled = {}, {}, defaultdict(list)
        self.disturbed = set()  # ids that a full build would treat otherwise

    def run(self, day, rows, rewards):
        self.day, self.end, self.today = day or 0, 24 * day if day else math.inf, Day()
        self.today.ledger.update(read=len(rows), carried_in=len(self.carried))
        self.today.reward_ledger.update(read=len(rewards), carried_in=len(self.carried_rewards))
        for name in self.progress.keys() - {row.id for row in self.carried}:
            if not self.remembers(self.progress[name].day):
                del self.progress[name]
        by_id = defaultdict(lambda: ([], []))
        for row in self.carried + rows:
            by_id[row.id][0].append(row)
        for reward in self.carried_rewards + rewards:
            by_id[reward.id][1].append(reward)
        self.carried, self.carried_rewards = [], []
        for name, (own_rows, own_rewards) in by_id.items():
            self.episode(name, own_rows, own_rewards)
        return self.today

    def remembers(self, day):
        return day is not None and self.day - day <= self.rules.memory

    def has_seen(self, *keys):
        return any(self.remembers(self.seen.get(key)) for key in keys)

    def episode(self, name, logged, rewards):
        before = self.progress.get(name, Progress(0))
        logged = [row for row in logged if self.is_news(row, before)]
        if logged and name not in self.progress and any(key == name for key in self.seen):
            self.disturbed.add(name)  # it was forgotten
        rows = self.distinct(logged)
        steps = [row for row in rows if row.action]
        outcomes = self.outcomes(rows, steps)
        totals = self.join(rewards, steps, outcomes, before)

        is_lost = "quarantined" in outcomes.values()
        for row in logged if is_lost else rows:
            outcome = "quarantined" if is_lost else outcomes[row]
            self.today.ledger[outcome] += 1
            if outcome == "carried_out":
                self.carried.append(row)
            else:
                self.seen[row.values] = self.day
        if is_lost:
            self.today.quarantine[fault(rows)] += len(logged)
            self.spoiled[name].append((self.day, rows[-1].number, fault(rows)))
        else:
            self.today.ledger["duplicate"] += len(logged) - len(rows)
            for row in Counter(logged) - Counter(rows) if self.rules.latest_wins else ():
                self.seen["superseded", row] = self.day
        for place, row in enumerate(steps):
            if outcomes[row] == "published":
                bonus = (rows[-1].reward or 0) if row is steps[-1] and row is not rows[-1] else 0
                self.today.steps[name, row.number] = ((row.reward or 0) + totals[row] + bonus, before.steps + place)

        if any(outcome != "carried_out" for outcome in outcomes.values()):
            done = [row for row in steps if outcomes[row] != "carried_out"]
            through = done[-1].number if done and not is_lost else before.through
            through = through if self.rules.kind == "continuing" else math.inf
            self.progress[name], self.seen[name] = Progress(self.day, through, before.steps + len(done)), self.day

    def is_news(self, row, before):
        """Counts the row if an earlier day has finished with it."""
        spoiled = [(number, reason) for day, number, reason in self.spoiled[row.id] if self.remembers(day)]
        is_late = row.number <= before.through
        is_closed = is_late or any(row.number <= number for number, _ in spoiled)
        is_repeat = self.has_seen(row.values, ("superseded", row))
        if is_repeat and (is_closed or (not row.action and before.through > -math.inf)):
            self.today.ledger["duplicate"] += 1
            return False
        if is_closed:
            self.today.ledger["quarantined"] += 1
            reasons = [each for each in REASONS if any(each == reason for _, reason in spoiled)]
            self.today.quarantine["late" if is_late else reasons[0]] += 1
            self.seen[row.values] = self.day
            self.disturbed.add(row.id)
        return not is_closed

    def distinct(self, logged):
        kept = {}
        for row in sorted(logged, key=lambda row: (row.number, row.hour)):
            is_outdated = any(other.number == row.number and other.hour > row.hour for other in logged)
            if not (self.rules.latest_wins and is_outdated):
                kept.setdefault(row.values, row)
        return list(kept.values())

    def outcomes(self, rows, steps):
        rules, continuing = self.rules, self.rules.kind == "continuing"
        if not rows:
            return {}
        latest = max(row.hour for row in rows)
        has_ended = rules.kind == "bandit" or not rows[-1].action or any(row.terminated for row in rows)
        is_due = (has_ended and latest + rules.grace < self.end) or latest + rules.idle < self.end
        is_due = is_due and (rules.window is None or latest + rules.window < self.end)
        if fault(rows):
            return dict.fromkeys(rows, "quarantined" if is_due or (continuing and steps) else "carried_out")
        if not continuing and is_due:
            sides = {row.hour >= rules.cut for row in rows} if rules.cut else {}
            if len(sides) > 1 or len(steps) > (rules.max_steps or math.inf):
                return dict.fromkeys(rows, "filtered")
        outcomes = dict.fromkeys(rows, "closing" if is_due else "carried_out")
        for place, row in enumerate(steps):
            if is_due or (continuing and self.is_filled(steps, place)):
                outcomes[row] = "filtered" if continuing and self.crosses_cut(rows, steps, place) else "published"
        return outcomes

    def ticks_ahead(self, steps, here, there):
        return there - here if self.rules.clock == "steps" else (steps[there].number - steps[here].number) / self.tick

    @property
    def tick(self):
        return self.rules.tick if self.rules.clock == "time" else 1

    def is_filled(self, steps, here):
        """Whether a row that is old enough shows that nothing more can enter the step's sums."""
        rules = self.rules
        enough = rules.horizon if rules.clock == "time" else rules.horizon - 1
        for there in range(here + rules.n_step, len(steps)):
            if self.ticks_ahead(steps, here, there) >= enough:
                return all(row.hour < self.end - rules.grace - (rules.window or 0) for row in steps[: there + 1])
        return False

    def crosses_cut(self, rows, steps, here):
        rules = self.rules
        makes_transition = len(steps) - (bool(rows[-1].action) and not rows[-1].terminated)
        return rules.cut and any(
            (steps[there].hour >= rules.cut) != (steps[here].hour >= rules.cut)
            for there in range(here, len(steps))
            if self.ticks_ahead(steps, here, there) < rules.horizon
            or there < min(here + rules.n_step, makes_transition)
        )

    def join(self, rewards, steps, outcomes, before):
        """Counts the rewards, and gives each step's total."""
        rules, matches = self.rules, defaultdict(list)
        self.today.reward_ledger["duplicate"] += len(rewards) - len(set(rewards))
        for reward in sorted(
            set(rewards), key=lambda each: (each.hour, -1 if each.number is None else each.number, each.value)
        ):
            owner = step_of(reward, steps)
            outcome = self.reward_outcome(reward, owner, steps, outcomes, before)
            self.today.reward_ledger[outcome] += 1
            if outcome == "joined":
                matches[owner].append(reward.value)
            if outcome == "carried_out":
                self.carried_rewards.append(reward)
            elif outcome != "duplicate":
                self.seen[reward if owner else ("stepless", reward)] = self.day
                if not owner:
                    self.disturbed.add(reward.id)
        default = 0 if rules.window is None else rules.default
        return {row: COMBINE[rules.combine](matches[row]) if matches[row] else default for row in steps}

    def reward_outcome(self, reward, owner, steps, outcomes, before):
        rules, continuing = self.rules, self.rules.kind == "continuing"
        if self.has_seen(reward) or (not owner and self.has_seen(("stepless", reward))):
            return "duplicate"
        is_recent = reward.hour >= self.end - max(rules.grace, rules.window)
        if owner:
            if outcomes[owner] in ("quarantined", "carried_out"):
                return outcomes[owner]
            if reward.hour - owner.hour <= rules.window:
                return "joined"
            return "carried_out" if continuing and reward.number is None and is_recent else "late"
        is_past = before.through > -math.inf and (reward.number is None or reward.number <= before.through)
        if continuing:
            is_open = reward.number is None or not (is_past or any(row.number == reward.number for row in steps))
            return "carried_out" if is_recent and is_open else "late" if is_past else "unmatched"
        if is_past:
            return "late"
        for outcome in {"quarantined", "carried_out"} & set(outcomes.values()):
            return outcome
        return "carried_out" if is_recent and not steps else "unmatched"


REASONS = ("conflict", "bad_probability", "missing_action")


def fault(rows):
    found = (
        len({row.number for row in rows}) < len(rows),
        any(row.probability > 1 for row in rows),
        not any(row.action for row in rows),
    )
    return next((reason for reason, holds in zip(REASONS, found, strict=True) if holds), None)


def step_of(reward, steps):
    candidates = [row for row in steps if row.hour <= reward.hour and reward.number in (None, row.number)]
    return max(candidates, key=lambda row: (row.hour, row.number), default=None)
