"""What concludes from the measures: verdicts, warnings and drift."""
