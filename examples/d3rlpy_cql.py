"""Train d3rlpy's CQL on a dataset: python examples/d3rlpy_cql.py DIR [STEPS]"""

import sys

import d3rlpy

import rlprep

data = rlprep.load(sys.argv[1])
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 1000

buffer = data.to_d3rlpy()
assert buffer.transition_count == len(data)

is_discrete = buffer.dataset_info.action_space == d3rlpy.ActionSpace.DISCRETE
config = d3rlpy.algos.DiscreteCQLConfig() if is_discrete else d3rlpy.algos.CQLConfig()
cql = config.create()
cql.fit(buffer, n_steps=steps, n_steps_per_epoch=steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory())

# In serving, data.transform turns logged features into these observations.
chosen = cql.predict(buffer.sample_transition_batch(5).observations)
print("chosen:", [data.actions[action] for action in chosen] if is_discrete else chosen)
