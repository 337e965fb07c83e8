"""Quality before training: what the tasks measure, the gates and warnings that judge it, and the report."""
