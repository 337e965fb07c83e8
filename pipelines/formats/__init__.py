"""These formats store whole episodes. Each folder holds a format's reader and, if it has one, its exporter."""
