"""Turns growing log files into closed traces, and can resume after a restart."""
