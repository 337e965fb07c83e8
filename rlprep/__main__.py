"""`python -m rlprep`, for a scheduler whose PATH lacks the command."""

from rlprep.jobs.cli import main

if __name__ == "__main__":
    main()
