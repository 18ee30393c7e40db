"""The state directory: the checkpoint and the flight recorder, in one SQLite database."""
