"""As much of Grafana's dashboard model as the dashboards use."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deploy.generate.promql import named, open_incidents, worker_names
from kvwatch.diagnose import phases

Json = dict[str, Any]
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRAFANA_URL = "http://localhost:3000"  # in the links of alerts; the Helm chart replaces it
GRID_WIDTH = 24
JOB = 'job="$job"'
NODES = f'{JOB}, instance=~"$node"'


class Query(NamedTuple):
    """Grafana shows the exemplars of a panel's first query only."""

    expression: str
    legend: str = ""
    exemplars: bool = False


@dataclass
class Panel:
    """One panel. Its place on the dashboard follows from its size and the panels before it."""

    kind: str
    title: str
    description: str
    unit: str
    queries: tuple[Query, ...]
    width: int
    height: int = 8
    defaults: Json = field(default_factory=dict)  # of its fields
    overrides: list[Json] = field(default_factory=list)
    target: Json = field(default_factory=dict)  # added to each query
    settings: Json = field(default_factory=dict)  # added to the panel

    def model(self) -> Json:
        targets = [
            {
                "refId": chr(ord("A") + at),
                "datasource": DATASOURCE,
                "expr": query.expression,
                "legendFormat": query.legend,
                "exemplar": query.exemplars,
                **self.target,
            }
            for at, query in enumerate(self.queries)
        ]
        return {
            "type": self.kind,
            "title": self.title,
            "description": self.description,
            "datasource": DATASOURCE,
            "fieldConfig": {"defaults": {"unit": self.unit, **self.defaults}, "overrides": self.overrides},
            "targets": targets,
            **self.settings,
        }


_PHASE_AND_HOP_COLOURS = {phase.name: phase.colour for phase in phases.PHASES} | phases.HOP_COLOURS
_INSTANT = {"instant": True, "range": False}
_LAST_VALUE = {"calcs": ["lastNotNull"], "fields": "", "values": False}


def _in_colour(name: str, colour: str, *properties: Json) -> Json:
    fixed = {"id": "color", "value": {"mode": "fixed", "fixedColor": colour}}
    return {"matcher": {"id": "byName", "options": name}, "properties": [fixed, *properties]}


_THRESHOLD_LINE = _in_colour(
    "threshold",
    "red",
    {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}},
    {"id": "custom.fillOpacity", "value": 0},
)


def _colours(steps: dict[float, str] | None) -> Json:
    """Green up to the first step. Without steps a value is not judged, and has a neutral colour."""
    above = [{"value": value, "color": colour} for value, colour in (steps or {}).items()]
    first = {"value": None, "color": "green" if steps else "blue"}
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": [first, *above]}}


def lines(title: str, description: str, unit: str, *queries: Query, width: int = 12, stacked: bool = False) -> Panel:
    look = {"fillOpacity": 70 if stacked else 5, "stacking": {"mode": "normal" if stacked else "none"}}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    defaults = {"color": {"mode": "palette-classic"}, "custom": {"showPoints": "never", "axisSoftMin": 0, **look}}
    panel = Panel("timeseries", title, description, unit, queries, width, defaults=defaults)
    panel.settings["options"] = options
    if queries[0].expression.endswith("> 0"):
        panel.defaults["noValue"] = "None seen"
    if any(query.legend == "threshold" for query in queries):
        panel.overrides.append(_THRESHOLD_LINE)
    if any(query.legend in ("{{phase}}", "{{hop}}") for query in queries):
        panel.overrides += [_in_colour(name, colour) for name, colour in _PHASE_AND_HOP_COLOURS.items()]
    return panel


def stat(title: str, description: str, unit: str, expression: str, steps: dict[float, str] | None = None) -> Panel:
    settings = {"options": {"reduceOptions": _LAST_VALUE, "graphMode": "none", "colorMode": "value"}}
    return Panel("stat", title, description, unit, (Query(expression),), 4, 4, _colours(steps), [], _INSTANT, settings)


def bars(
    title: str, description: str, unit: str, query: Query, width: int = 12, steps: dict[float, str] | None = None
) -> Panel:
    options = {"reduceOptions": _LAST_VALUE, "orientation": "horizontal", "displayMode": "basic"}
    # Grafana leaves out the name of a lone bar unless it has a display name.
    defaults = {
        "min": 0,
        "displayName": query.legend.replace("{{", "${__field.labels.").replace("}}", "}"),
        **_colours(steps),
    }
    ranked = query._replace(expression=f"sort_desc({query.expression})")
    return Panel(
        "bargauge", title, description, unit, (ranked,), width, 8, defaults, [], _INSTANT, {"options": options}
    )


def heatmap(title: str, description: str, buckets: str, width: int = 12) -> Panel:
    options = {
        "calculate": False,
        "color": {"mode": "scheme", "scheme": "Spectral", "steps": 64},
        "filterValues": {"le": 1e-9},
        "yAxis": {"unit": "s"},
    }
    query = Query(buckets, "{{le}}", exemplars=True)
    panel = Panel("heatmap", title, description, "reqps", (query,), width, target={"format": "heatmap"})
    panel.settings["options"] = options
    return panel


def matrix(
    title: str, description: str, unit: str, expression: str, rows: str, columns: str, width: int = GRID_WIDTH
) -> Panel:
    pivot = {"rowField": rows, "columnField": columns, "valueField": "Value", "emptyValue": "null"}
    panel = Panel("table", title, description, unit, (Query(expression),), width, 12 if width == GRID_WIDTH else 8)
    panel.defaults = {"color": {"mode": "continuous-YlRd"}, "custom": {"minWidth": 90}}
    coloured = [{"id": "custom.cellOptions", "value": {"type": "color-background"}}]
    panel.overrides.append({"matcher": {"id": "byType", "options": "number"}, "properties": coloured})
    panel.target = {**_INSTANT, "format": "table"}
    panel.settings["transformations"] = [{"id": "groupingToMatrix", "options": pivot}]
    return panel


def table(title: str, description: str, expression: str, columns: dict[str, str], empty: str) -> Panel:
    """One row for each series. `columns` gives the headings of the labels to show, and of `Value`."""
    panel = Panel("table", title, description, "short", (Query(expression),), GRID_WIDTH, 5, {"noValue": empty})
    panel.target = {**_INSTANT, "format": "table"}
    order = {name: at for at, name in enumerate(columns)}
    panel.settings["transformations"] = [
        {"id": "filterFieldsByName", "options": {"include": {"names": list(columns)}}},
        {"id": "organize", "options": {"indexByName": order, "renameByName": columns}},
    ]
    return panel


def text(title: str, markdown: str) -> Panel:
    options = {"mode": "markdown", "content": markdown}
    height = min(24, 4 + markdown.count("\n"))
    return Panel(
        "text", title, "From docs/runbooks.md.", "short", (), GRID_WIDTH, height, settings={"options": options}
    )


def variable(name: str, query: str, *, many: bool = False, regex: str = "", first: str = "", **more: Any) -> Json:
    """`first` is selected at first, if the query returns it."""
    chosen = {"text": "All", "value": "$__all"} if many else {"text": first, "value": first} if first else {}
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATASOURCE,
        "query": query,
        "regex": regex,
        "refresh": 2,  # when the time range changes
        "sort": 1,
        "multi": many,
        "includeAll": many,
        "current": chosen,
        **more,
    }


_VARIABLES = [
    {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
    variable("job", "label_values(kvwatch_build_info, job)"),
    variable("node", f"label_values(kvwatch_build_info{{{JOB}}}, instance)", many=True, allValue=".+"),
]
_OPEN_INCIDENTS = open_incidents(f"kvwatch_incidents_open{{{NODES}}} > 0", f"kvwatch_cluster_incidents_open{{{JOB}}}")
_ANNOTATIONS = [
    {
        "name": "Incidents",
        "expr": f"max by (phase, culprit) ({named(_OPEN_INCIDENTS, 'culprit', worker_names())})",
        "titleFormat": "Incident in {{phase}}",
        "textFormat": "{{culprit}}",
        "tagKeys": "phase,culprit",
        "iconColor": "red",
    },
    {
        "name": "Changes",
        "expr": f"1000 * max by (change, pod) (kvwatch_change_timestamp_seconds{{{JOB}}})",
        "useValueForTime": "on",
        "titleFormat": "{{pod}}: {{change}}",
        "tagKeys": "change",
        "iconColor": "blue",
    },
    {
        "name": "Catching up",
        "expr": f"max(kvwatch_catching_up{{{NODES}}}) > 0",
        "titleFormat": "kvwatch is counting old logs",
        "textFormat": "Rates here are not those of the present.",
        "iconColor": "yellow",
    },
]


@dataclass
class Dashboard:
    """Panels in rows, by the title of each row. `variables` come after those that every dashboard has."""

    uid: str
    title: str
    description: str
    rows: dict[str, list[Panel]]
    variables: list[Json] = field(default_factory=list)

    def _panels(self) -> list[Json]:
        placed: list[Json] = []
        bottom = 0
        for title, panels in self.rows.items():
            whole_width = {"x": 0, "y": bottom, "w": GRID_WIDTH, "h": 1}
            placed.append({"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": whole_width})
            left, top = 0, bottom + 1
            for panel in panels:
                if left + panel.width > GRID_WIDTH:
                    left, top = 0, bottom
                placed.append(panel.model() | {"gridPos": {"x": left, "y": top, "w": panel.width, "h": panel.height}})
                left, bottom = left + panel.width, max(bottom, top + panel.height)
        return [{"id": number} | panel for number, panel in enumerate(placed, start=1)]

    def as_json(self) -> str:
        others = {"type": "dashboards", "tags": ["kvwatch"], "includeVars": True, "keepTime": True}
        model = {
            "uid": self.uid,
            "title": self.title,
            "description": self.description,
            "tags": ["kvwatch"],
            "schemaVersion": 39,
            "editable": False,
            "graphTooltip": 1,  # one crosshair across all panels
            "refresh": "30s",
            "time": {"from": "now-30m", "to": "now"},
            "links": [others],
            "templating": {"list": _VARIABLES + self.variables},
            "annotations": {
                "list": [{"datasource": DATASOURCE, "enable": True, "step": "15s"} | each for each in _ANNOTATIONS]
            },
            "panels": self._panels(),
        }
        return json.dumps(model, indent=2) + "\n"
