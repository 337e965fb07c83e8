"""These lists say what the column of each role tends to be called. An earlier name is a better guess."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _ids(text: str) -> tuple[str, ...]:
    suffixes = ("_id", "", "_idx", "_index", "_number", "_num", "_key", "_ids")
    return tuple(name + suffix for name in text.split() for suffix in suffixes)


TRAJECTORY = _ids("mdp episode ep eps trajectory traj rollout")
EPISODE = TRAJECTORY + _ids("session visit game match trip journey conversation dialog run")
REQUEST = _ids("request req decision impression auction")
DECISION = REQUEST + _ids("event")
PERSON = _ids("user customer visitor player patient account member device")
ENVIRONMENT = _ids("worker actor env environment")
PRODUCER = ENVIRONMENT + _ids("run agent") + _names("seed") + PERSON
ITEM = _ids("arm chosen_item item ad product article offer variant treatment")
STEP = _names(
    "sequence_number step step_index step_idx step_id step_number step_num t timestep time_step seq turn tick frame "
    "frame_index frame_idx episode_step global_step"
)
TIME = _names("timestamp ts time event_time event_timestamp datetime created_at logged_at date")
CLOCK = _names("sim_time simulation_time elapsed elapsed_time time_s t_s") + TIME  # these may count from any instant
STEPS = _names("steps turns transitions timesteps trajectory rollout rounds moves frames ticks messages")  # lists
SLOT = _names("position slot rank pos")
EVENT_TYPE = _names("event_type event_name event type kind")
SLATE = _names("slate items item_ids ranking recommendations recs shown shown_items displayed")
CALLED_ACTION = _names("action action_id action_name action_type action_taken chosen_action actions act acts")
ACTION = CALLED_ACTION + ITEM + _names("choice chosen decision recommendation move bid price dose a")
PAYOFF = _names("reward rewards rew rews r payoff")
EARNED = PAYOFF + _names("click clicked is_click clicks conversion converted purchase purchased bought revenue profit")
REWARD = EARNED + _names("rating success outcome label score")
AMOUNT = _names("revenue profit amount total order_total order_value value spend price unit_price")  # in a reward log
QUANTITY = _names("quantity qty units")
ESTIMATE = _names("value values v vf_pred vf_preds")  # a critic's, in a log of episodes
COST = _names("cost loss")
OBSERVED = _names("obs observation observations state states s")  # what an environment shows
STATE = _names("state_features state features obs observation observations states s")
NEXT_STATE = _names(
    "next_state_features next_state next_features next_obs next_observation next_observations next_states new_obs"
)
FINAL_STATE = _names("final_obs final_observation final_state terminal_obs terminal_observation terminal_state")

# The roles that need only a name and a kind of value.
NUMBERS, FLAGS, IDS = ("integer", "float"), ("flag", "integer", "text"), ("integer", "text")
PROBABILITY = _names(
    "action_probability propensity propensity_score pscore action_prob logging_probability probability prob p "
    "propensities action_probs probabilities probs"
)
LOG_PROBABILITY = _names("log_prob logprob logp log_probability action_log_prob log_probs logprobs")
POSSIBLE = _names(
    "possible_actions legal_actions available_actions valid_actions allowed_actions candidates action_mask mask"
)
TERMINATED = _names("terminated terminal is_terminal terminals termination terminations terminateds is_terminated")
DONE = _names("done dones dones_float is_done episode_end is_last")  # these may be set at a time limit too
TRUNCATED = _names(
    "truncated timeout timeouts timed_out is_truncated truncation truncations truncateds trunc time_limit_truncated"
)
SHORT_FLAGS = {"d": "r", "term": "trunc"}  # each is an end flag only beside a column of the other name
GOES_ON = _names("not_done not_dones notdone not_terminal nonterminal non_terminal")
FILLED = _names("mask masks valid is_valid valid_mask filled attention_mask")  # 0 on the rows that pad an episode
STARTED = _names("episode_start episode_starts is_first")
QUOTED_NUMBERS = frozenset(
    (*PAYOFF, *EARNED, *AMOUNT, *PROBABILITY, *STEP, *CLOCK)
)  # numbers, even if JSON quotes them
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
        "won sold sales dwell watch watched next future after final done dones terminal terminated truncated"
    )
)
POLICY_WORDS = frozenset(
    _names("action propensity pscore logprob logprobs logp prob probs probability logits q qvalue")
)
HISTORY_WORDS = frozenset(_names("prev previous prior past last history historical lifetime since before recent lag"))
# Of the name of a file, a folder or a kind of event, without a plural s.
MAIN_LOG_WORDS = frozenset(_names("view impression decision step request action served shown"))
REWARD_LOG_WORDS = frozenset(
    _names("reward click order purchase conversion outcome feedback rating sale payment transaction label like")
)
