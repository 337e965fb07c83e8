"""From logs to a published dataset: sources, stages, engines, quality and publishing."""
