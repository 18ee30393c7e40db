"""What is derived from the Helm chart: the schema of its values, and the plain manifests."""

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

_TYPES = {bool: "boolean", int: "integer", list: "array", dict: "object"}


def _schema(default: Any, key: str = "") -> dict[str, Any]:
    """Text is left open, as `--set` turns a tag or a quantity of CPU into a number. So are maps of the user's own."""
    schema: dict[str, Any] = {"type": _TYPES[type(default)]} if type(default) in _TYPES else {}
    if isinstance(default, dict) and default and key != "labels":
        schema["additionalProperties"] = False
        schema["properties"] = {name: _schema(value, name) for name, value in default.items()}
    return schema


def values_schema(chart: Path) -> str:
    """Without one, Helm ignores a misspelt value."""
    defaults = yaml.safe_load((chart / "values.yaml").read_text(encoding="utf-8"))
    return json.dumps(_schema(defaults | {"global": {}}), indent=2) + "\n"


def manifests(chart: Path, *templates: str) -> str:
    command = ["helm", "template", "kvwatch", str(chart), "--namespace=default"]
    command += ["--set=podMonitor.enabled=true", "--set=prometheusRule.enabled=true"]
    # The user makes this Secret: one that Helm generates would be the same for everybody who applies these files.
    command += ["--set=nats.authSecret=kvwatch-secrets", "--set=pages.passwordSecret=kvwatch-secrets"]
    command += [f"--show-only=templates/{name}.yaml" for name in templates]
    rendered = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    # Releases of Helm differ in the blank lines that they leave between documents.
    return "".join(f"{line.rstrip()}\n" for line in rendered.splitlines() if line.strip())
