"""The entry point: assembles the commands, and turns every failure into one line and an exit status."""

import gc
import os
import sys
from typing import Annotated, Any

import typer

from kvwatch import __version__
from kvwatch.cli import config, daemon, incidents, join, queries, report
from kvwatch.errors import KvwatchError

_ALLOCATIONS_PER_COLLECTION = 200_000  # at the default, a tenth of start-up goes to searching modules for garbage
_EPILOG = "Every option can also come from KVWATCH_<OPTION> or from a TOML file given with --config FILE."


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", is_eager=True)] = False,
) -> None:
    """Per-phase latency, evidence and blame from openYuanrong datasystem logs."""
    if version:
        print(f"kvwatch {__version__}")
        raise typer.Exit


def build_command(only: str = "") -> Any:
    """If `only` names a command, the others are left out."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, epilog=_EPILOG)
    app.callback(invoke_without_command=True)(_root)
    for module in (daemon, report, queries, incidents, join):
        module.register(app)
    commands = app.registered_commands
    app.registered_commands = [each for each in commands if only == _name(each)] or commands
    command: Any = typer.main.get_command(app)
    for each in command.commands.values():
        each.epilog = each.epilog or _EPILOG
    config.bind_environment(command.commands)
    return command


def _name(command: Any) -> str:
    return str(command.name or command.callback.__name__)


def run(arguments: list[str]) -> int:
    try:
        path, arguments = config.take_config_path(arguments)
        command = build_command(arguments[0] if arguments and not path else "")
        status = command.main(
            arguments or ["--help"],
            prog_name="kvwatch",
            standalone_mode=False,
            default_map=config.defaults_from(path, command.commands) if path else None,
            help_option_names=["-h", "--help"],
        )
        sys.stdout.flush()
    except KvwatchError as error:
        return _fail(str(error), error.exit_status)
    except typer.TyperException as error:
        return _fail(error.format_message(), error.exit_code)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except (BrokenPipeError, SystemExit) as error:
        # Typer turns a closed pipe into an exit with status 1.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _fail(f"internal error: {error!r}. Please report it; PYTHONDEVMODE=1 shows where it happened", 1)
    return status if isinstance(status, int) else 0


def _fail(message: str, status: int) -> int:
    printable = "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in message)
    print(f"kvwatch: {printable}", file=sys.stderr)
    return status


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    status = run(sys.argv[1:])
    gc.freeze()  # spares the interpreter its last searches for garbage
    sys.exit(status)
