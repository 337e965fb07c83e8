"""Planning turns a spec and a sample of the log into the small frozen values that the stages work by."""
