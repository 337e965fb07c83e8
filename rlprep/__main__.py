"""This module makes `python -m rlprep` work, for a scheduler whose PATH lacks the command."""

from rlprep.jobs.cli import main

if __name__ == "__main__":
    main()
