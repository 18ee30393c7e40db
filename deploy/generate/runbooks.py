"""docs/runbooks.md as a dashboard, so that an alert's link to its runbook works at a site with no internet access."""

import re
from pathlib import Path

from deploy.generate.grafana import GRAFANA_URL, Dashboard, text

UID = "kvwatch-runbooks"
_PAGE = Path(__file__).parent.parent.parent / "docs/runbooks.md"


def _sections(page: str) -> dict[str, str]:
    """The text under each alert's heading. Links to other pages of the manual become plain text."""
    plain = re.sub(r"\[([^]]+)\]\(([^)#]*)[^)]*\)", lambda link: f"{link[1]} ({link[2]})" if link[2] else link[1], page)
    return dict(re.findall(r"(?ms)^## (Kvwatch\w+)\n(.*?)(?=^## |\Z)", re.sub(r"<!--.*?-->", "", plain)))


def runbook_url(alert: str, heading: str) -> str:
    """The Helm chart can replace all before the `#` with the address of a copy of docs/runbooks.md."""
    panel_id = list(_sections(_PAGE.read_text(encoding="utf-8"))).index(alert) + 2  # the first panel is the row
    return f"{GRAFANA_URL}/d/{UID}?viewPanel={panel_id}#{heading.lower()}"


def dashboard() -> Dashboard:
    panels = [text(alert, body.strip()) for alert, body in _sections(_PAGE.read_text(encoding="utf-8")).items()]
    return Dashboard(UID, "kvwatch / Runbooks", "What each alert means, and what to do.", {"Alerts": panels})
