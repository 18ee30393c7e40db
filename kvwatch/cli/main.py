"""The entry point: assembles the commands, and turns every failure into one line and an exit status."""

import sys
import traceback
from contextlib import suppress

import click

from kvwatch import __version__
from kvwatch.base.errors import KvwatchError
from kvwatch.base.text import printable
from kvwatch.cli import bundling, comparing, config, daemon, inspecting, join, queries, reading, report, watching

_MAX_FRAMES = 3
_EPILOG = "Every option can also come from KVWATCH_<OPTION> or from a TOML file given with --config FILE."
_SETTINGS = {"help_option_names": ["-h", "--help"]}
_COMMANDS = (
    daemon.run, daemon.demo, watching.watch, report.report, inspecting.check, inspecting.incidents, queries.stats,
    queries.freq, queries.top, queries.traces, comparing.explain, comparing.compare, inspecting.show,
    inspecting.worker, bundling.bundle, join.join,
)  # fmt: skip


class _Commands(click.Group):
    """Lists the commands in the order of their use, rather than by name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Of two values for one option, click would keep the last without a word."""
        name, command, rest = super().resolve_command(ctx, args)
        typed = (
            command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(rest[:])[2]
            if command
            else []
        )
        for each in dict.fromkeys(typed):
            if isinstance(each, click.Option) and not (each.multiple or each.is_flag) and typed.count(each) > 1:
                config.given_twice(each.opts[0], name)
        return name, command, rest


def build_command() -> click.Group:
    purpose = "Per-phase latency, evidence and verdicts from openYuanrong datasystem logs."
    group = _Commands("kvwatch", _COMMANDS, help=purpose, epilog=_EPILOG, context_settings=_SETTINGS)
    for command in _COMMANDS:
        command.epilog = _EPILOG
    config.bind(group.commands)
    return click.version_option(__version__, message="%(prog)s %(version)s", help="Print the version.")(group)


def run(arguments: list[str]) -> int:
    try:
        path, arguments = config.take_config_path(arguments)
        command = build_command()
        defaults = config.load(path, command.commands)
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
        reading.discard_output()
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(f"internal error: {error!r} at {_where(error)}. Please report it", 1)
    return 0


def _fail(message: str, status: int) -> int:
    print("kvwatch:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return status


def _where(error: Exception) -> str:
    """The last calls in kvwatch that led to the error, innermost first."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "kvwatch/" in frame.filename]
    return ", called from ".join(
        f"{frame.filename.rpartition('kvwatch/')[2]}:{frame.lineno} in {frame.name}"
        for frame in reversed(frames[-_MAX_FRAMES:])
    )


def main() -> None:
    sys.exit(run(sys.argv[1:]))
