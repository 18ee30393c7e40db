"""Gives every option of every command two more sources: `KVWATCH_*`, and below that a TOML file.

Keys at the top of the file apply to each command that has such an option; a table named after a
command applies to that command alone.
"""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from click import Command, Parameter

from kvwatch.base.errors import UsageError


def option_key(parameter: Parameter) -> str:
    """`--state-dir` is `state_dir` in the file, and `KVWATCH_STATE_DIR` in the environment."""
    flags = [flag for flag in parameter.opts if flag.startswith("--")]
    return str(flags[0][2:] if flags else parameter.name).replace("-", "_").lower()


def bind_environment(commands: Mapping[str, Command]) -> None:
    for command in commands.values():
        for parameter in command.params:
            parameter.envvar = f"KVWATCH_{option_key(parameter).upper()}"


def take_config_path(arguments: list[str]) -> tuple[Path | None, list[str]]:
    """`--config` may stand before or after the command. Returns the file and the other arguments."""
    path = os.environ.get("KVWATCH_CONFIG") or None
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            rest += [argument, *remaining]
        elif argument == "--config" or argument.startswith("--config="):
            path = argument.partition("=")[2] or next(remaining, None)
            if path is None:
                raise UsageError("--config needs a file")
        else:
            rest.append(argument)
    return (Path(path) if path else None), rest


def defaults_from(path: Path, commands: Mapping[str, Command]) -> dict[str, dict[str, Any]]:
    """The file's values by command and parameter."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"--config: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"--config: {path} is not valid TOML: {error}") from None
    parameters = {name: {option_key(each): each for each in command.params} for name, command in commands.items()}
    defaults: dict[str, dict[str, Any]] = {name: {} for name in commands}
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    scopes = [(list(commands), {key: value for key, value in document.items() if key not in tables})]
    for name, table in tables.items():
        if name not in commands:
            raise UsageError(f"{path}: [{name}] is not a command")
        scopes.append(([name], table))
    for names, values in scopes:
        for written, value in values.items():
            key = written.replace("-", "_")
            takers = [name for name in names if key in parameters[name]]
            if not takers:
                known = {each for name in names for each in parameters[name]}
                hint = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(key, known, 1))
                raise UsageError(f"{path}: {written!r} is not an option{hint}")
            for name in takers:
                parameter = parameters[name][key]
                defaults[name][parameter.name] = _as_typed(path, written, value, parameter)
    return defaults


def _as_typed(path: Path, key: str, value: Any, parameter: Parameter) -> str | list[str]:
    """As it would stand on the command line, so that it meets the same checks."""
    if parameter.multiple or parameter.nargs == -1:
        return [str(each) for each in (value if isinstance(value, list) else [value])]
    if isinstance(value, list | dict):
        raise UsageError(f"{path}: {key!r} takes one value")
    return str(value)
