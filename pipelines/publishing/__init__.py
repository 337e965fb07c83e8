"""Publishing makes the files of a finished build the next version of a dataset."""
