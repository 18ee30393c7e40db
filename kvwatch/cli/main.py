"""The entry point: assembles the commands, and turns every failure into one line and an exit status."""

import gc
import os
import sys
from contextlib import suppress

import click

from kvwatch import __version__
from kvwatch.base.errors import KvwatchError
from kvwatch.base.text import printable
from kvwatch.cli import config, daemon, incidents, join, queries, report

_ALLOCATIONS_PER_COLLECTION = 200_000  # at the default, a tenth of start-up goes to searching modules for garbage
_LARGE_BLOCK_BYTES = 4 << 20
_EPILOG = "Every option can also come from KVWATCH_<OPTION> or from a TOML file given with --config FILE."
_SETTINGS = {"help_option_names": ["-h", "--help"]}
_COMMANDS = (
    daemon.run, daemon.demo, report.report, queries.traces, queries.top, queries.stats, queries.freq, queries.show,
    queries.check, incidents.incidents, join.join,
)  # fmt: skip


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, rather than by name."""
        return list(self.commands)


def build_command() -> click.Group:
    purpose = "Per-phase latency, evidence and blame from openYuanrong datasystem logs."
    group = _Commands("kvwatch", _COMMANDS, help=purpose, epilog=_EPILOG, context_settings=_SETTINGS)
    for command in _COMMANDS:
        command.epilog = _EPILOG
    config.bind_environment(group.commands)
    return click.version_option(__version__, message="%(prog)s %(version)s", help="Print the version.")(group)


def run(arguments: list[str]) -> int:
    try:
        path, arguments = config.take_config_path(arguments)
        command = build_command()
        defaults = config.defaults_from(path, command.commands) if path else None
        # Not `command.main`, which has its own answers to an interrupt and a closed pipe.
        with (
            suppress(click.exceptions.Exit),
            command.make_context("kvwatch", arguments or ["--help"], default_map=defaults) as context,
        ):
            command.invoke(context)
        sys.stdout.flush()
    except KvwatchError as error:
        return _fail(str(error), error.exit_status)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(f"internal error: {error!r}. Please report it; PYTHONDEVMODE=1 shows where it happened", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print("kvwatch:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return status


def _keep_freed_memory() -> None:
    """glibc gives freed memory back to the kernel, past twice the largest block that it has freed so far.

    Without a large one, each block of text would be faulted in anew, which costs more than copying it.
    """
    bytes(_LARGE_BLOCK_BYTES)


def main() -> None:
    _keep_freed_memory()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    status = run(sys.argv[1:])
    gc.freeze()  # spares the interpreter its last searches for garbage
    sys.exit(status)
