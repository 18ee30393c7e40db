"""Gives every option of every command two more sources: `KVWATCH_*`, and below that a TOML file.

What is typed beats the environment, which beats the file. Keys at the top of the file apply to each command that has
such an option; a table named after a command applies to that command alone. `[[message]]` tables teach every command
new wordings of log messages.
"""

import codecs
import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from click import Command, Context, Parameter, get_current_context
from click.core import ParameterSource

from kvwatch.base.errors import UsageError
from kvwatch.logs import site_messages

MAX_FILE_BYTES: Final = 1 << 20
_MAX_DOTS_IN_A_LINE: Final = 500  # tomllib's memory grows with the square of the parts of a dotted key
_STRENGTH: Final = {ParameterSource.COMMANDLINE: 3, ParameterSource.ENVIRONMENT: 2, ParameterSource.DEFAULT_MAP: 1}
_SERVICES: Final = ("run", "join", "demo")
# In each row, the groups of parameters exclude each other. The group from the strongest source puts the others aside.
_RIVALS: Final = (
    ("as_json", "as_csv", "raw", "export"),
    ("follow", "since until at"),
    ("password", "password_file"),
    ("nats_user nats_password", "nats_token", "nats_creds"),
)


def option_key(parameter: Parameter) -> str:
    """`--state-dir` is `state_dir` in the file, and `KVWATCH_STATE_DIR` in the environment."""
    flags = [flag for flag in parameter.opts if flag.startswith("--")]
    return str(flags[0][2:] if flags else parameter.name).replace("-", "_").lower()


def outranks(name: str, other: str) -> bool:
    """Whether one parameter of the running command comes from a stronger source than another."""
    context = get_current_context()
    return _strength(context, name) > _strength(context, other)


def given_twice(flag: str, command: str | None = None) -> None:
    """A service only warns, since a deployment overrides its own options by adding more."""
    if (command or get_current_context().command.name) not in _SERVICES:
        raise UsageError(f"{flag} is given twice, and takes one value")
    import structlog

    from kvwatch.base.own_log import configure_log

    configure_log("warning")
    structlog.get_logger().warning("option_repeated", option=flag, effect="the last value holds")


def _strength(context: Context, name: str) -> int:
    return _STRENGTH.get(context.get_parameter_source(name) or ParameterSource.DEFAULT, 0)


class _ConfiguredContext(Context):
    """Runs a command with its rival options settled, and says where a wrong value came from if nobody typed it."""

    def invoke(self, callback: Any, /, *arguments: Any, **given: Any) -> Any:
        for row in _RIVALS:
            groups = [[name for name in group.split() if given.get(name) not in (None, False)] for group in row]
            strengths = [max((_strength(self, name) for name in group), default=0) for group in groups]
            for group, strength in zip(groups, strengths, strict=True):
                given |= {name: None for name in group if strength < max(strengths)}
        try:
            return super().invoke(callback, *arguments, **given)
        except UsageError as error:
            raise UsageError(f"{error}{self._origin_of(str(error).partition(':')[0])}") from None

    def _origin_of(self, flag: str) -> str:
        for parameter in self.command.params:
            source = self.get_parameter_source(str(parameter.name)) if flag in parameter.opts else None
            if source is ParameterSource.ENVIRONMENT:
                return f" (the value comes from {parameter.envvar})"
            if source is ParameterSource.DEFAULT_MAP:
                return " (the value comes from the configuration file)"
        return ""


def bind(commands: Mapping[str, Command]) -> None:
    """Lets the commands take their options from the environment too."""
    for command in commands.values():
        command.context_class = _ConfiguredContext
        for parameter in command.params:
            parameter.envvar = f"KVWATCH_{option_key(parameter).upper()}"


def take_config_path(arguments: list[str]) -> tuple[Path | None, list[str]]:
    """`--config` may stand before or after the command. Returns the file and the other arguments."""
    path = None
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if argument == "--":
            rest += [argument, *remaining]
        elif flag == "--config":
            if path:
                raise UsageError("--config is given twice, and takes one file")
            path = value if equals else next(remaining, None)
            if not path:
                raise UsageError("--config needs a file")
        else:
            rest.append(argument)
    path = path or os.environ.get("KVWATCH_CONFIG")
    return (Path(os.path.expanduser(path)) if path else None), rest


def load(path: Path | None, commands: Mapping[str, Command]) -> dict[str, dict[str, Any]]:
    """Installs the file's message rows, and returns its other values by command and parameter."""
    document = _read(path) if path else {}
    rows = document.pop("message", [])
    if not isinstance(rows, list):
        raise UsageError(f"{path}: write each message row as [[message]], with double brackets")
    try:
        site_messages.install(rows)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return _defaults(path, document, commands) if path else {}


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"--config: cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"--config: {path} is larger than {MAX_FILE_BYTES >> 20} MiB, so it is no configuration")
    too_deep = UsageError(f"--config: {path} is nested too deeply")
    if any(line.count(b".") > _MAX_DOTS_IN_A_LINE for line in data.splitlines()):
        raise too_deep
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell and Notepad may save it
    try:
        return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeError:
        raise UsageError(f"--config: {path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise UsageError(f"--config: {path} is not valid TOML: {error}") from None
    except RecursionError:
        raise too_deep from None


def _defaults(path: Path, document: dict[str, Any], commands: Mapping[str, Command]) -> dict[str, dict[str, Any]]:
    parameters = {name: {option_key(each): each for each in command.params} for name, command in commands.items()}
    defaults: dict[str, dict[str, Any]] = {name: {} for name in commands}
    tables = {name: value for name, value in document.items() if isinstance(value, dict) and name in commands}
    scopes = [(list(commands), {key: value for key, value in document.items() if key not in tables})]
    scopes += [([name], table) for name, table in tables.items()]
    for names, values in scopes:
        keys = [written.replace("-", "_") for written in values]
        for key, (written, value) in zip(keys, values.items(), strict=True):
            takers = [name for name in names if key in parameters[name]]
            if not takers:
                raise _unknown_key(path, written, value, {name: parameters[name] for name in names})
            if keys.count(key) > 1:
                raise UsageError(f"{path}: {key!r} is given twice, with - and with _")
            for name in takers:
                parameter = parameters[name][key]
                defaults[name][str(parameter.name)] = _as_typed(path, written, value, parameter)
    return defaults


def _unknown_key(path: Path, written: str, value: Any, parameters: dict[str, dict[str, Parameter]]) -> UsageError:
    if len(parameters) == 1:
        problem = f"{written!r} is not an option of {next(iter(parameters))}"
    else:
        problem = f"[{written}] is not a command" if isinstance(value, dict) else f"{written!r} is not an option"
    known = {*parameters} if isinstance(value, dict) else {key for keys in parameters.values() for key in keys}
    hint = "".join(f"; did you mean {each!r}?" for each in difflib.get_close_matches(written, known, 1))
    return UsageError(f"{path}: {problem}{hint}")


def _as_typed(path: Path, key: str, value: Any, parameter: Parameter) -> str | list[str]:
    """As it would stand on the command line, so that it meets the same checks."""
    takes_several = parameter.multiple or parameter.nargs == -1
    if isinstance(value, dict) and parameter.name == "slow":  # slow = { get = "2ms" }
        value = [f"{op}={limit}" if isinstance(limit, str) else [limit] for op, limit in value.items()]
    values = value if takes_several and isinstance(value, list) else [value]
    for each in values:
        if isinstance(each, list | dict):
            raise UsageError(f"{path}: {key!r} takes {'a plain list of values' if takes_several else 'one value'}")
        if isinstance(each, bool) and not getattr(parameter, "is_flag", False):
            raise UsageError(f"{path}: {key!r} takes a value, not true or false")
        if "\0" in str(each):
            raise UsageError(f"{path}: {key!r} holds a NUL character")
    return [str(each) for each in values] if takes_several else str(value)
