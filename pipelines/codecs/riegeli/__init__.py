"""This package reads Riegeli record files, in which envlogger stores its steps."""
