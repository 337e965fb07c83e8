"""These modules define what data looks like: the spec, the tables, the manifest and the expectations."""
