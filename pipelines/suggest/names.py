"""These lists say what the column of each role tends to be called. An earlier name is a better guess."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _ids(text: str) -> tuple[str, ...]:
    return tuple(name + suffix for name in text.split() for suffix in ("_id", "", "_idx", "_index", "_number", "_key"))


EPISODE = _ids("mdp episode ep trajectory traj rollout session visit game match trip journey conversation dialog run")
DECISION = _ids("request decision impression auction event")
PERSON = _ids("user customer visitor player patient account member device")
PRODUCER = _ids("worker actor env run agent") + _names("seed") + PERSON
STEP = _names("sequence_number step step_index step_idx step_id step_number t timestep time_step seq turn tick frame")
TIME = _names("timestamp ts time event_time event_timestamp datetime created_at logged_at date")
SLOT = _names("position slot rank pos")
EVENT_TYPE = _names("event_type event_name event type kind")
ACTION = (
    _names("action action_id action_name action_type action_taken chosen_action actions act")
    + _ids("arm chosen_item item ad product article offer variant treatment")
    + _names("choice chosen decision recommendation move bid price dose a")
)
REWARD = _names(
    "reward rewards rew r payoff click clicked is_click clicks conversion converted purchase purchased bought "
    "revenue profit rating success outcome label score"
)
COST = _names("cost loss")
STATE = _names("state_features state features obs observation observations s")
NEXT_STATE = _names("next_state_features next_state next_features next_obs next_observation next_observations new_obs")

# The roles that need only a name and a kind of value.
NUMBERS, FLAGS = ("integer", "float"), ("flag", "integer", "text")
PROBABILITY = _names(
    "action_probability propensity propensity_score pscore action_prob logging_probability probability prob p"
)
LOG_PROBABILITY = _names("log_prob logprob logp log_probability action_log_prob")
POSSIBLE = _names(
    "possible_actions legal_actions available_actions valid_actions allowed_actions candidates action_mask mask"
)
TERMINATED = _names("terminated terminal is_terminal terminals done dones is_done")
TRUNCATED = _names("truncated timeout timeouts timed_out is_truncated")
JOINED = {
    "next_action": _names("next_action"),
    "possible_next_actions": _names("possible_next_actions next_action_mask next_legal_actions"),
    "time_diff": _names("time_diff"),
    "reward_timeline": _names("reward_timeline"),
}

# Single words of a name.
ID_WORDS = frozenset(_names("id ids uuid guid key hash"))
INDEX_WORDS = frozenset(_names("unnamed index idx row rownum offset"))
OUTCOME_WORDS = frozenset(
    _names(
        "reward rewards return returns rtg advantage outcome outcomes result label target feedback metrics click "
        "clicks clicked conversion conversions converted purchase purchased bought revenue profit rating success "
        "won sold sales dwell watch watched next future after final done terminal terminated truncated"
    )
)
POLICY_WORDS = frozenset(_names("action propensity pscore logprob logp prob probs probability logits q qvalue"))
HISTORY_WORDS = frozenset(_names("prev previous prior past last history historical lifetime since before"))
