"""Inference settles what the spec leaves open, and refuses a log that does not fit the spec."""

from rlprep.errors import InputError
from rlprep.pipelines.actions import action_space
from rlprep.pipelines.decode.layout import Layout, schema_text
from rlprep.pipelines.planning.infer.actions import action_kind, by_position, check_masks
from rlprep.pipelines.planning.infer.decimals import check_decimal_mark
from rlprep.pipelines.planning.infer.evidence import Evidence, missing_column, named_columns
from rlprep.pipelines.planning.infer.features import feature_columns, feature_kinds
from rlprep.pipelines.planning.infer.ids import id_lengths
from rlprep.pipelines.planning.infer.passthrough import passed_types
from rlprep.pipelines.planning.infer.roles import key_columns, number_is_time, optional_roles, reward_columns
from rlprep.pipelines.planning.sample import Sample
from rlprep.schemas.spec import Spec
from rlprep.schemas.tables import id_columns

__all__ = ["Inference", "missing_column", "named_columns"]


class Inference:
    """This infers a log's layout. In a dated build, the `previous` layout of earlier days overrules the sample."""

    def __init__(self, spec: Spec, sample: Sample, previous: Layout | None) -> None:
        self._log = Evidence(spec, sample, previous)
        self.notices = self._log.notices

    def layout(self) -> Layout:
        log, spec = self._log, self._log.spec
        self._check_other_columns()
        check_decimal_mark(log)
        ids, number = key_columns(log)
        kind, integer_actions = action_kind(log)
        space = action_space(kind)
        roles, absent = optional_roles(log, space, is_bandit=number is None and not spec.episodes.joined)
        check_masks(log, kind, roles)
        features = feature_columns(log, roles, space.feature_roles())
        if "state_features" not in features:
            roles.pop("next_state_features", None)
            absent.pop("next_state_features", None)
            if spec.columns.state_features:
                absent["state_features"] = "state_features"
        has_flags = "terminated" in roles or "truncated" in roles or spec.episodes.continuing
        unflagged = spec.episodes.unflagged
        return Layout(
            ids=ids,
            number=number,
            number_is_time=number is not None and number_is_time(log, number),
            reward=reward_columns(log),
            roles=roles | {role: name for step in log.sample.preparation.steps for role, name in step.roles().items()},
            absent=absent,
            features=features,
            kinds=feature_kinds(log, features),
            action_kind=kind,
            integer_actions=integer_actions,
            unflagged=unflagged if unflagged != "auto" else "truncated" if has_flags else "terminated",
            stores_for_rebuilds=log.previous.stores_for_rebuilds if log.previous else True,
            observations=spec.columns.observations,
            logs_next=[name for name in spec.columns.observations if log.has(f"next_{name}") or log.has_no_header],
            carried_schema=schema_text(passed_types(log, roles, (*space.own_columns, *id_columns(spec.features.ids)))),
            by_position=by_position(log, kind, roles),
            id_lengths=id_lengths(log),
        )

    def _check_other_columns(self) -> None:
        log, spec = self._log, self._log.spec
        for name in spec.input.where:
            if not log.sample.is_empty and not log.sample.had_before_filter(name):
                raise InputError(f'input.where tests "{name}", and the log has no such column.\nCorrect the name.')
        if spec.splits.by != "mdp_id":
            log.require("splits.by", [spec.splits.by])
        log.require("expect", spec.expect)
        log.require("input.unnest", spec.input.unnest)
