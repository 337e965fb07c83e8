"""Each kind of log says how its rows are linked, how an episode ends and where its values come from."""
