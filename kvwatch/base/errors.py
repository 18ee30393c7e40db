"""Failures that a user can act on. The command line prints them as one line, without a traceback."""


class KvwatchError(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(KvwatchError):
    """An option or the configuration is wrong."""

    exit_status = 2


class GateError(KvwatchError):
    """A gate that was asked for, such as `--fail-if-worse`, did not hold or had no data."""

    exit_status = 3
