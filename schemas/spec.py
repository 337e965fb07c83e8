"""The spec holds every choice that shapes a dataset. The descriptions here are the reference in docs/spec.md."""

import codecs
import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    RootModel,
    Tag,
    model_validator,
)

_MICROSECONDS = {"ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6, "d": 86400 * 10**6, "w": 604800 * 10**6}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def microseconds(value: str | datetime) -> int:
    """Return the length of a duration such as 90s, or an instant's distance from 1970."""
    if isinstance(value, datetime):
        return (value - _EPOCH) // timedelta(microseconds=1)
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d|w)", value.strip().lower())
    if not parts:
        raise ValueError("write a duration as a number and one of ms, s, m, h, d, w, such as 90s or 7d")
    return round(float(parts[1]) * _MICROSECONDS[parts[2]])


def listed(value: Any) -> list[str]:
    """Return the names under a key that takes one name, several or null."""
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _duration(value: Any) -> str:
    text = "0s" if value == 0 else str(value)
    microseconds(text)
    return text


def _name(value: Any) -> Any:
    """YAML reads the name 7 as a number, and true as a flag."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, int | float) else value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a name is listed twice")
    return names


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("name a text encoding, such as utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError("name a time zone, such as UTC or Europe/Paris") from None
    return name


def _midnight(value: Any) -> Any:
    return datetime(value.year, value.month, value.day) if type(value) is date else value


def _allowed(value: Any) -> Any:
    """A date becomes the text that it is compared as, so that it means the same once it is stored as JSON."""
    if isinstance(value, dict | list | tuple | set):
        raise ValueError("list the values to keep, as in {kind: [view, click]}; there are no operators such as not")
    return str(value) if isinstance(value, date) else value


def _function_name(function: Any) -> str:
    if isinstance(function, str):
        return function
    return f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', type(function).__name__)}"


Allowed = Annotated[Any, BeforeValidator(_allowed)]
Duration = Annotated[str, BeforeValidator(_duration)]
Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(_listed), AfterValidator(_distinct)]
Location = Annotated[str, BeforeValidator(_path)]
Instant = Annotated[
    datetime, BeforeValidator(_midnight), AfterValidator(lambda at: at.replace(tzinfo=at.tzinfo or UTC))
]
Sql = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]
Function = Annotated[str | Callable[..., Any], PlainSerializer(_function_name, when_used="json")]
Key = Name | Names | dict[Name, Name]
SplitName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
Share = Annotated[float, Field(ge=0, le=1)]
AnyCase = BeforeValidator(_lower)
FeatureType = Annotated[
    Literal[
        "BINARY", "PROBABILITY", "CONTINUOUS", "BOXCOX", "ENUM", "QUANTILE",
        "CONTINUOUS_ACTION", "DISCRETE_ACTION", "DO_NOT_PREPROCESS", "CLIP_LOG",
    ],
    BeforeValidator(lambda value: str(value).upper()),
]  # fmt: skip
WarningName = Literal[
    "constant_reward", "no_terminals", "unused_action", "deterministic_policy", "low_ess",
    "miscalibrated_propensity", "reward_leak", "empty_split", "drift", "carry_growth",
]  # fmt: skip


def _key(default: Any, description: str, **rules: Any) -> Any:
    return Field(default=default, description=description, **rules)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Input(Section):
    path: Location | list[Location] | None = _key(
        None, "Where the logs are: a file, a folder, a glob or a list of them."
    )
    format: Annotated[str, AnyCase] = _key("auto", "The logs' format. `auto` recognizes it from the files.")
    version: int | None = _key(
        None, "The version of a Delta table or dataset, or the id of an Iceberg snapshot. Null reads the newest.", ge=0
    )
    where: dict[Name, Annotated[list[Allowed], BeforeValidator(_listed)]] = _key(
        {}, "The rows to keep, as `column: [values]`. Other rows are `filtered` before any rule applies."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] = _key(
        "utf-8", "The text encoding of CSV and JSON files, such as `cp1252`."
    )
    separator: str | None = _key(
        None, "The character between CSV cells. Null detects it from the header.", pattern=r"^[\x01-\x7f]$"
    )
    decimal: Literal[".", ","] | None = _key(None, "The decimal mark of numbers written as text. Null detects it.")
    day_first: bool | None = _key(None, "Whether 01/02/2026 is in February. If null, such a date is an error.")
    timezone: Annotated[str, AfterValidator(_zone)] = _key(
        "UTC", "The zone of times that name none, such as `Europe/Paris`."
    )
    ambiguous_times: Annotated[Literal["earlier", "later"], AnyCase] | None = _key(
        None, "`earlier` or `later`, for a local time that occurs twice as clocks go back. Null makes it an error."
    )
    split_files: bool = _key(True, "Whether a large text file is shared among tasks.")
    header: Names | None = _key(None, "The column names of CSV files that have no header.")
    unnest: Names = _key([], "List columns to expand into a row for each entry. Several lists are zipped together.")
    env_axis: bool = _key(False, "Whether the arrays of an `.npz` or HDF5 file are `[steps, environments, ...]`.")
    transform: Function | None = _key(
        None, "`module:function`, or a callable in Python, that takes an Arrow table and returns the same rows."
    )
    derive: dict[Name, Sql] = _key({}, "New columns, as `name: SQL expression`. Each may use the ones before it.")
    filter: Sql | None = _key(
        None, "An SQL condition for the rows to keep. Other rows are `filtered` before any rule applies."
    )


class Lookup(Section):
    path: Location | list[Location] = Field(description="The table's file, folder or glob.")
    format: Annotated[str, AnyCase] = _key("auto", "The files' format. `auto` goes by their names.")
    key: Key = Field(description="The column to join by, a list of columns, or `{log's column: table's column}`.")
    as_of: Name | None = _key(None, "The table's column of times. A step sees the latest row strictly before it.")


class Output(Section):
    path: Location | None = _key(None, "The dataset's folder.")
    tables: Annotated[list[Literal["transitions", "episodes"]], BeforeValidator(_listed)] = _key(
        ["transitions"], "The tables to write: `transitions`, `episodes` or both.", min_length=1
    )
    shard_rows: int | None = _key(None, "Roughly how many rows a shard holds. Null chooses by the size of a row.", ge=1)
    compression: Literal["zstd", "lz4", "snappy", "none"] = _key(
        "zstd", "The Parquet codec. `lz4` builds and loads faster than `zstd`, and its files are larger."
    )
    keep_versions: int = _key(3, "How many versions stay readable.", ge=2)
    images: Literal["pixels", "encoded"] = _key(
        "pixels", "`encoded` stores each image once, undecoded, in the episodes table. The loader decodes it."
    )

    @model_validator(mode="before")
    @classmethod
    def _add_the_table_of_images(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("images") != "encoded":
            return given
        tables = _listed(given.get("tables", "transitions"))
        return given | {"tables": [*tables, "episodes"]} if tables == ["transitions"] else given


class Columns(Section):
    mdp_id: Name | Names | None = _key(
        "mdp_id", "The column or columns that identify an episode. Use null for a bandit log."
    )
    sequence_number: Name | None = _key(
        "sequence_number",
        "The integer, time or seconds that order the steps. Use null for a bandit log with decision ids.",
    )
    state_features: Name | Names | None = _key(
        "state_features", "A map, struct or vector column, or a list or glob of columns. Use null if there are none."
    )
    action: Name | Names = _key(
        "action", "A string or integer is a discrete action. A map, vector, float or list is a feature action."
    )
    reward: Name | dict[Name, float] | None = _key(
        "reward", "A column, or `{column: weight}` for a weighted sum. Use null for demonstrations."
    )
    action_probability: Name | None = _key("action_probability", "The logging policy's propensity.")
    possible_actions: Name | None = _key("possible_actions", "The actions allowed, or the candidates.")
    terminated: Name | None = _key("terminated", "A flag that is set where the episode truly ended.")
    truncated: Name | None = _key("truncated", "A flag that is set where the episode was cut short.")
    discount: Name | None = _key(
        "discount", "A logged discount, which multiplies `gamma` between this step and the next."
    )
    next_state_features: Name | Names | None = _key("next_state_features", "The state that the step led to.")
    timestamp: Name | None = _key("timestamp", "When the step happened.")
    metrics: Name | None = _key("metrics", "Named numbers, which are stored as they were logged.")
    info: Name | None = _key("info", "Any further data, which is stored as JSON.")
    next_action: Name | Names | None = _key("next_action", "In a joined log, the next step's action.")
    possible_next_actions: Name | None = _key(
        "possible_next_actions", "In a joined log, the next step's possible actions."
    )
    time_diff: Name | None = _key("time_diff", "In a joined log, the gap in `sequence_number` to the next step.")
    reward_timeline: Name | None = _key(
        "reward_timeline", "In a joined log, a map from gaps in `sequence_number` to rewards."
    )
    observations: Names = _key(
        [], "Tensors, images or text to store as they were logged. Each also gets `next_<name>`."
    )
    keep: Names = _key([], "Other columns to store as they were logged.")
    per_episode: Names = _key([], "Kept columns that describe a whole episode. Exports put them beside the steps.")
    types: dict[Name, Literal["string", "int64", "float64", "bool", "json", "list"]] = _key(
        {}, "`column: type`, to override the inferred type of a pass-through column or a state feature."
    )


class Actions(Section):
    names: Names | None = _key(None, "The discrete actions, in id order.")
    masks: bool = _key(False, "Whether possible actions are logged as 0/1 masks.")
    open: bool = _key(False, "Whether to store actions as logged, with no ids, as for a catalogue or free text.")
    kind: Annotated[str, AnyCase] = _key(
        "auto", "`discrete`, `features` or another registered action space. `auto` goes by the column's type."
    )
    lookup: Name | None = _key(
        None, "The lookup, keyed by the action, that supplies the features of actions and candidates."
    )
    slate: bool = _key(False, "Whether the action is an ordered list of items.")
    on_new: Annotated[Literal["quarantine", "extend"], AnyCase] = _key(
        "quarantine", "What to do with an action that has no id yet. `extend` gives it the next id."
    )

    @model_validator(mode="before")
    @classmethod
    def _spell_slates_one_way(cls, given: Any) -> Any:
        """A manifest's name for a kind of slate stands for the keys that choose it."""
        keys = {"slate": {"slate": True}, "open_slate": {"slate": True, "open": True}}
        kind = _lower(str(given.get("kind"))) if isinstance(given, dict) else None
        return given | keys[kind] | {"kind": "auto"} if kind in keys else given


class Cut(Section):
    flags: bool = _key(False, "Whether to treat each id as a stream, and cut it into episodes after each end flag.")
    gap: Duration | None = _key(None, "A stream is cut wherever `timestamp` advances by more than this duration.")

    @property
    def is_on(self) -> bool:
        return self.flags or self.gap is not None


class Episodes(Section):
    cut: Cut = Cut()
    autoreset: bool = _key(False, "Whether the row after an end flag is a closing row, as Gymnasium logs it.")
    filter: Sql | None = _key(
        None, "An SQL aggregate over an episode's rows. The episode is `filtered` unless it is true."
    )
    unflagged: Annotated[Literal["auto", "terminated", "truncated"], AnyCase] = _key(
        "auto", "How an episode with no end flag ended. `auto` is truncated if the log has end flags, else terminated."
    )
    on_conflict: Annotated[Literal["quarantine", "latest"], AnyCase] = _key(
        "quarantine", "What to do when rows with the same id and number differ. `latest` chooses by `timestamp`."
    )
    joined: bool = _key(False, "Whether this is a joined log, whose rows already hold their next state.")
    continuing: bool = _key(
        False, "Whether episodes never end, as when the id is a user's. This needs `returns.horizon`."
    )
    max_steps: int | None = _key(None, "Episodes with more steps than this are `filtered`.", ge=1)
    time_limit: int | None = _key(
        None, "The environment's limit in steps, for flat arrays that do not mark time-outs.", ge=1
    )
    last_step: Annotated[Literal["auto", "real", "padding"], AnyCase] = _key(
        "auto",
        "For RLDS and d3rlpy 1: whether an episode's last row has a real action and reward, or only a final state.",
    )
    idle_timeout: Duration | None = _key(None, "With `--date`: how long a silent episode stays open.")
    grace: Duration = _key("0s", "With `--date`: how long an ended episode waits for delayed rows.")
    memory: Duration = _key("7d", "With `--date`: how long published ids are remembered.")


class Returns(Section):
    gamma: Share = _key(0.99, "The discount for one step or tick.")
    n_step: int = _key(1, "How many steps a transition covers.", ge=1, le=10**9)
    horizon: int | None = _key(None, "`episode_value` sums rewards less than this many ticks ahead.", ge=1, le=10**15)
    clock: Annotated[Literal["steps", "sequence_number"], AnyCase] = _key(
        "steps", "Whether discounting counts steps, or gaps in `sequence_number`."
    )
    tick: Annotated[int, Field(ge=1, le=10**15)] | Duration | None = _key(
        None, "The length of a tick: a duration if `sequence_number` is a time, and otherwise an integer."
    )


class RewardColumns(Section):
    mdp_id: Name | Names | None = _key(None, "The episode's id. Null uses the main log's column name.")
    sequence_number: Name | None = _key(
        None, "The step's number. If left out, the main log's column name is used, if the reward log has it."
    )
    timestamp: Name | None = _key(None, "When the reward happened. Null uses the main log's column name.")
    reward: float | str | None = _key(None, "The reward's column, or a fixed reward for every row.")
    event_id: Name | Names | None = _key(None, "The event's id. Rows are duplicates exactly when they share it.")


class Rewards(Section):
    path: Location | list[Location] | None = _key(
        None, "A separate log of rewards. For several, make `rewards` a list of sections."
    )
    format: Annotated[str, AnyCase] = _key("auto", "The files' format. `auto` goes by their names.")
    columns: RewardColumns = RewardColumns()
    window: Duration | None = _key(None, "How long after its step a reward still counts. Null sets no limit.")
    default: float = _key(0, "The reward of a step with no match.")
    combine: Annotated[Literal["sum", "max", "min", "mean", "count", "first", "last"], AnyCase] = _key(
        "sum", "How to combine several rewards that match one step."
    )
    key: Key | None = _key(
        None, "A column to join by instead of the id, or `{main log's column: reward log's column}`."
    )
    scope: Annotated[Literal["step", "episode"], AnyCase] = _key(
        "step", "`episode` gives each reward to its episode's last step."
    )
    required: bool = _key(False, "If true, an episode with no match in this log is `filtered`.")
    derive: dict[Name, Sql] = _key({}, "As `input.derive`, for the reward log.")
    filter: Sql | None = _key(None, "As `input.filter`, for the reward log.")

    @property
    def sections(self) -> list["Rewards"]:
        """Return one section for each reward log."""
        return [self] if self.path else []

    def title(self, place: int) -> str:
        """Return the key of a section, for messages."""
        return "rewards"


class RewardSections(RootModel[list[Rewards]]):
    """Holds several reward logs, whose rewards add up."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(section.path for section in self.root):
            raise ValueError("give each section a path")
        return self

    @property
    def sections(self) -> list[Rewards]:
        return self.root

    @property
    def path(self) -> list[str]:
        return [path for section in self.root for path in listed(section.path)]

    @property
    def window(self) -> str | None:
        """Return the longest window, or None if a section has none."""
        windows = [section.window for section in self.root if section.window]
        return max(windows, key=microseconds) if windows and len(windows) == len(self.root) else None

    def title(self, place: int) -> str:
        return f"rewards.{place}"


OneOrMoreRewards = Annotated[
    Annotated[Rewards, Tag("one")] | Annotated[RewardSections, Tag("several")],
    Discriminator(lambda given: "several" if isinstance(given, list | tuple | RewardSections) else "one"),
]


class Ids(Section):
    length: int = _key(1, "How many ids to keep from the end of a list.", ge=1, le=10_000)
    min_count: int = _key(1, "An id that occurs fewer times than this in `train` counts as unseen.", ge=1)


class Features(Section):
    names: Names | None = _key(None, "The state features to use, in column order.")
    normalize: bool | Literal["states"] = _key(
        False, "`true` normalizes state features and feature actions. `states` leaves the actions raw."
    )
    types: dict[Name, FeatureType] = _key(
        {}, "`name: TYPE`, to override the normalization type that is detected for a feature."
    )
    from_: Location | None = _key(
        None, "A transform to reuse: a dataset, a `features.json` or ReAgent's normalization JSON.", alias="from"
    )
    method: Annotated[Literal["reagent", "standard", "minmax", "quantile"], AnyCase] = _key(
        "reagent", "How numbers are normalized. All but `reagent` imply `normalize`."
    )
    ids: dict[Name, Annotated[Ids, BeforeValidator(lambda given: given or {})]] = _key(
        {}, "Columns of ids to store as integers for an embedding, as `column: {length: 1, min_count: 1}`."
    )
    on_new: Annotated[Literal["ignore", "extend"], AnyCase] = _key(
        "ignore", "What to do with a feature, value or id in `train` that the transform lacks. `extend` appends it."
    )


class Splits(Section):
    by: Name = _key("mdp_id", "Episodes with the same value in this column go to the same split.")
    fractions: dict[SplitName, Share] = _key(
        {"train": 1}, "Each split's share, as `split: fraction`. The fractions must sum to 1."
    )
    time: dict[SplitName, Instant] = _key(
        {}, "`split: start`, to split by time instead. `train` is everything before the first start."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if abs(sum(self.fractions.values()) - 1) > 1e-6:
            raise ValueError(f"the fractions sum to {sum(self.fractions.values()):g}; make them sum to 1")
        if not self.fractions.get("train"):
            raise ValueError("the fractions need a split named train, on which features are fitted")
        if "all" in (name.lower() for name in (*self.fractions, *self.time)):
            raise ValueError('Hugging Face reserves the split name "all"; choose another')
        if self.time and (len(self.fractions) > 1 or self.by != "mdp_id"):
            raise ValueError("give either time, or by and fractions")
        if "train" in self.time or len(set(self.time.values())) < len(self.time):
            raise ValueError("under time, give each split but train a start of its own")
        return self


class Checks(Section):
    enabled: bool = _key(True, "False skips the expectation suite, the warnings and the report.")
    max_quarantined: Share = _key(0.01, "The share of rows that may be quarantined.")
    max_unmatched: Share = _key(0.5, "The share of a reward log that may have no step.")
    allow_empty: bool = _key(False, "With `--date`: whether a day may have no rows.")
    suite: Location | None = _key(None, "A Great Expectations suite, as JSON, run on every shard.")
    promote: Annotated[list[WarningName], BeforeValidator(_listed)] = _key([], "Warnings that fail the build.")


class Robot(Section):
    fps: float | None = _key(None, "Steps per second, for the export to LeRobot.", gt=0)
    type: str | None = _key(None, "LeRobot's `robot_type`.")
    names: dict[str, Any] = _key({}, "For each LeRobot feature, the names of its entries, such as the joints.")
    stills: list[str] = _key([], "The cameras that are exported as PNG images, and not as video.")


class About(Section):
    description: str | None = _key(None, "A description, for the dataset card and exports.")
    homepage: str | None = _key(None, "A home page, for the dataset card and exports.")
    citation: str | None = _key(None, "A citation, for the dataset card and exports.")
    license: str | None = _key(None, "A licence, such as `cc-by-4.0`, for the dataset card and exports.")
    supervised_keys: tuple[Name, Name] | None = _key(
        None, "The names of the input and the target, for supervised learning."
    )
    robot: Robot | None = _key(
        None, "`{fps, type, names, stills}`, for the export to LeRobot. A LeRobot input fills this in."
    )


class Expected(Section):
    shape: list[int | None] | None = _key(None, "The shape of one step's value. A null entry allows any length.")
    dtype: str | None = _key(None, "A NumPy name such as `float32`, or `string`.")


# By section, the keys that act differently once they are given, even at their default. No names stand for all.
_MEANINGFUL_IF_GIVEN = {
    ("columns",): (),
    ("splits",): (),
    ("actions",): (),
}


class Spec(Section):
    """A spec says what to read, how to interpret it and where to publish it."""

    input: Input = Input()
    lookups: dict[Name, Lookup] = _key({}, "Tables to join, as `name: {path, key, as_of}`. Each adds a struct column.")
    output: Output = Output()
    columns: Columns = Columns()
    actions: Actions = Actions()
    episodes: Episodes = Episodes()
    returns: Returns = Returns()
    rewards: OneOrMoreRewards = Rewards()
    features: Features = Features()
    splits: Splits = Splits()
    checks: Checks = Checks()
    about: About = About()
    expect: dict[Name, Expected] = _key({}, "`column: {shape, dtype}`, which every logged row must match.")
    seed: int = _key(0, "The seed for the shuffle and the splits.", ge=0, lt=2**63)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_sections(cls, given: Any) -> Any:
        """A YAML section with all of its keys commented out reads as null."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}

    @model_validator(mode="after")
    def _check(self) -> Self:
        episodes, actions, returns = self.episodes, self.actions, self.returns
        clashes = {
            "episodes.joined rows cover one step; remove returns.n_step": episodes.joined and returns.n_step > 1,
            "episodes.continuing needs returns.horizon": episodes.continuing and returns.horizon is None,
            "give either episodes.continuing or episodes.joined": episodes.continuing and episodes.joined,
            "returns.tick needs returns.clock: sequence_number": returns.tick and returns.clock == "steps",
            "returns.tick must be longer than 0": isinstance(returns.tick, str) and not microseconds(returns.tick),
            "actions.open has no ids; remove actions.names, masks and kind": actions.open
            and (actions.names or actions.masks or actions.kind != "auto"),
            "actions.names and actions.masks are for discrete actions": actions.kind == "features"
            and (actions.names or actions.masks),
            "features.from fixes the names and types; remove features.names and features.types": self.features.from_
            and (self.features.names or self.features.types),
            "rewards.path needs an id to join by; set columns.mdp_id, or rewards.key": not self.columns.mdp_id
            and not all(section.key for section in self.rewards.sections),
            "episodes.continuing ids never end; remove episodes.cut": episodes.continuing and episodes.cut.is_on,
            "episodes.joined rows have no closing row; remove episodes.autoreset": episodes.joined
            and episodes.autoreset,
            "output.images: encoded stores whole episodes, which a joined or continuing log lacks; remove it": (
                self.output.images == "encoded" and (episodes.joined or episodes.continuing)
            ),
        }
        for message, holds in clashes.items():
            if holds:
                raise ValueError(message)
        return self


def stored_keys(spec: Spec) -> dict[str, Any]:
    """Return the keys as a manifest holds them, from which a build gives the same dataset.

    Defaults are written out, except where giving a key means something else than leaving it out.
    """
    keys = spec.model_dump(mode="json")
    for path, names in _MEANINGFUL_IF_GIVEN.items():
        section, stored = reduce(getattr, path, spec), reduce(getitem, path, keys)
        for name in set(names or stored) - section.model_fields_set:
            del stored[name]
    rewards = spec.rewards.root if isinstance(spec.rewards, RewardSections) else [spec.rewards]
    for own, stored in zip(rewards, _listed(keys["rewards"]), strict=True):
        if "sequence_number" not in own.columns.model_fields_set:
            del stored["columns"]["sequence_number"]
    return keys
