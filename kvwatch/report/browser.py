"""Opens a file in the user's browser. Under WSL that is a Windows program, which needs a Windows path."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

_PATIENCE_S: Final = 2  # an opener that still runs after this long is the browser itself
_CMD_SYNTAX: Final = frozenset('&|<>^%"')


def open_in_browser(path: Path) -> bool:
    """The standard library's `webbrowser` knows nothing of WSL, and on a server takes over the terminal."""
    return any(shutil.which(command[0]) and _starts(command) for command in _openers(path.absolute()))


def _openers(path: Path) -> Iterator[list[str]]:
    for chosen in filter(str.strip, os.environ.get("BROWSER", "").split(os.pathsep)):
        try:
            words = shlex.split(chosen)
        except ValueError:
            continue
        yield [word.replace("%s", str(path)) for word in words] if "%s" in chosen else [*words, str(path)]
    yield ["wslview", str(path)]
    if shutil.which("cmd.exe"):
        windows_path = _windows_path(path)
        if not _CMD_SYNTAX.intersection(windows_path):
            yield ["cmd.exe", "/c", "start", "", windows_path]
    yield ["open" if sys.platform == "darwin" else "xdg-open", str(path)]


def _windows_path(path: Path) -> str:
    try:
        return os.fsdecode(subprocess.check_output(["wslpath", "-w", path], timeout=_PATIENCE_S)).rstrip("\r\n")
    except (OSError, subprocess.SubprocessError):
        return str(path)


def _starts(command: list[str]) -> bool:
    nowhere = subprocess.DEVNULL
    try:
        opener = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
        return opener.wait(_PATIENCE_S) == 0
    except subprocess.TimeoutExpired:
        return True
    except OSError:
        return False
