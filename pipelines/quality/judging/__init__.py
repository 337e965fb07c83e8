"""This package turns a build's measures into verdicts, warnings and estimates of drift."""
