"""Each command has one file here, and imports what it needs only when it runs, so that --help is quick."""
