"""Checks the dashboards against Grafana's own types: `python -m deploy.check_dashboards`. It needs npm.

Each dashboard becomes a TypeScript constant, and the compiler reports any unknown key and any value of the wrong type.
Keys may be left out, since Grafana fills in its defaults.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ["@grafana/schema@11.3.0", "typescript@5.5.4"]  # the Grafana of deploy/compose
DASHBOARDS = Path(__file__).parent.parent / "grafana/dashboards"

# For each kind of panel: its module in the package, and the type of its fields' own settings.
_PANELS = {
    "timeseries": ("TimeSeries", "schema.GraphFieldConfig"),
    "stat": ("Stat", "never"),
    "bargauge": ("BarGauge", "never"),
    "heatmap": ("Heatmap", "never"),
    "table": ("Table", "schema.TableFieldOptions"),
    "text": ("Text", "never"),
}
_PREAMBLE = """
import * as schema from "@grafana/schema";
// JSON has no enums, only their values.
type Json<T> = unknown extends T ? T : T extends string ? `${T}`
  : T extends object ? { [K in keyof T]?: Json<T[K]> } : T;
// The package leaves out what belongs to one kind of variable, or to the Prometheus data source.
type Variable = schema.VariableModel & { regex: string; allValue: string };
type Annotation = schema.AnnotationQuery & Record<"expr" | "step" | "titleFormat" | "textFormat" | "tagKeys", string>;
type Dashboard = Omit<schema.Dashboard, "templating" | "annotations"> & {
  templating: { list: Variable[] };
  annotations: { list: Annotation[] };
};
"""


def _constants() -> Iterator[tuple[str, object]]:
    for path in sorted(DASHBOARDS.glob("*.json")):
        dashboard = json.loads(path.read_text(encoding="utf-8"))
        for panel in dashboard.pop("panels"):
            kind = panel["type"]
            yield "schema.RowPanel" if kind == "row" else "schema.Panel", panel
            # The type of a panel accepts anything in these two places.
            if "options" in panel:
                yield f"{kind}.Options", panel["options"]
            if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
                yield _PANELS[kind][1], custom
        yield "Dashboard", dashboard


def _program() -> str:
    lines = [_PREAMBLE]
    for kind, (module, _) in _PANELS.items():
        path = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{module}PanelCfg_types.gen"
        lines.append(f'import * as {kind} from "{path}";')
    for number, (type_name, value) in enumerate(_constants()):
        lines.append(f"const constant{number}: Json<{type_name}> = {json.dumps(value, indent=1)};")
    return "\n".join(lines)


def main() -> int:
    with tempfile.TemporaryDirectory() as home:
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", home, *PACKAGES], check=True)
        Path(home, "dashboards.ts").write_text(_program(), encoding="utf-8")
        options = ["--noEmit", "--strict", "--pretty", "--skipLibCheck", "--moduleResolution", "node"]
        return subprocess.run([f"{home}/node_modules/.bin/tsc", *options, "dashboards.ts"], cwd=home).returncode


sys.exit(main())
