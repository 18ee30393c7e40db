"""Requests made to order, and a reader of the HTML that they end up in."""

import base64
import json
import math
import re
import zlib
from fractions import Fraction
from html.parser import HTMLParser

from kvwatch.diagnose.directory import Directory
from kvwatch.diagnose.limits import SlowLimits
from kvwatch.diagnose.request import Request
from kvwatch.report import page
from kvwatch.report.content import Content, Period
from kvwatch.report.limits import REPORT_MEMORY, REPORT_PAGE
from kvwatch.report.report_stats import ReportStats
from kvwatch.report.request_data import RequestData
from kvwatch.report.snapshots import Snapshots
from kvwatch.stats.tally import SharedTally

START_US = 1_778_378_400_000_000  # 2026-05-10 02:00:00
SLOW_US = 5000
SLOW = SlowLimits()


def request(total_us, at_s=0.0, trace_id=None, op="get", side="sdk", status=0, **fields):
    made = Request(trace_id or f"t-{total_us}-{at_s}", side, op, status, START_US + round(at_s * 1e6), total_us)
    made.outcome = "error" if status else "ok"
    made.slow = total_us >= SLOW_US
    made.client, made.node, made.phases = "app", "kvw-a", {"entry_process": total_us}
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def access_line(trace_id, total_us, stamp="2026-05-10T02:00:00.000000", key="k", pod="app", op="GET", status=0):
    prefix = f"{stamp} | I | access_recorder.cpp:219 | {pod} | 1:2 | {trace_id} | lab"
    return f"{prefix} | {status} | DS_KV_CLIENT_{op} | {total_us} | 4096 | {{Object_key:{key},timeout:0}} | \n"


def stats_of(requests, limits=REPORT_MEMORY, top_n=50, objectives=()):
    stats = ReportStats(limits, top_n, objectives)
    for each in requests:
        stats.add(each)
    return stats


def rendered(stats, lang="en", form=page.PageForm.SNAPSHOT, pods=None, **content):
    content["directory"] = directory = content.get("directory") or Directory()
    for address, pod in (pods or {}).items():
        directory.add(address, pod)
    stats.align(content.get("offsets_us", {}))
    return page.render(Content([Period("report", stats, REPORT_PAGE)], SLOW, **content), lang, form)


def nearest_rank(values, percent):
    return sorted(values)[math.ceil(len(values) * Fraction(percent) / 100) - 1]


class Cell(str):
    classes = ()

    @property
    def number(self):
        return float(self.split()[0].replace(",", "").rstrip("%"))


class Page(HTMLParser):
    """The text outside scripts and styles, the tables that have an id, and the charts' data."""

    def __init__(self, html):
        super().__init__()
        self.html = html.decode() if isinstance(html, bytes) else html
        self.tags, self._rows, self._open, self._texts, self._hidden = set(), {}, [], [], False
        self.feed(re.sub(r"(?s)<script>.*?</script>", "", self.html))
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self._hidden = tag in ("script", "style")
        if tag == "table":
            self._open.append(self._rows.setdefault(attributes.get("id"), []))
        elif tag == "tr":
            self._open[-1].append([])
        elif tag in ("td", "th"):
            self._open[-1][-1] += [[attributes.get("class", ""), ""] for _ in range(int(attributes.get("colspan", 1)))]

    def handle_endtag(self, tag):
        self._hidden = False
        if tag == "table":
            self._open.pop()

    def handle_data(self, data):
        if not self._hidden:
            self._texts.append(data)
            if self._open and self._open[-1] and self._open[-1][-1]:
                self._open[-1][-1][-1][1] += data

    def table(self, table_id):
        """Its rows, as cells by heading. The rows that open under a request are left out."""
        rows = [[_cell(*cell) for cell in row] for row in self._rows.get(table_id, [[]])]
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:] if "Trace id" not in rows[0] or row[1]]

    def cells(self, table_id):
        return [[_cell(*cell) for cell in row] for row in self._rows[table_id]]

    def keyed(self, table_id):
        return {next(iter(row.values())): row for row in self.table(table_id)}

    def top(self, period="report"):
        return [row["Trace id"] for row in self.table(f"{period}-top")]

    @property
    def charts(self):
        return json.loads(re.search(r'id="chart-data"[^>]*>(.*?)</script>', self.html)[1])

    def dots(self, key):
        """The sampled requests of one op, with the fields that the scripts read."""
        return [RequestData(*fields) for fields in self.charts["ops"][key]["points"]]

    @property
    def tiles(self):
        return [
            " ".join(re.sub("<.*?>", " ", tile).split()) for tile in re.findall(r"(?s)<div><span>.*?</div>", self.html)
        ]

    @property
    def packed(self):
        encoded = re.search(r'id="packed"[^>]*>(.*?)</script>', self.html)[1]
        return zlib.decompress(base64.b64decode(encoded)).decode()


def _cell(classes, text):
    cell = Cell(" ".join(text.split()))
    cell.classes = classes.split()
    return cell


class CountedSnapshots(Snapshots):
    """With a tally of its own, which it feeds as a service would."""

    def __init__(self, *arguments, **options):
        super().__init__(SharedTally(), *arguments, **options)

    def observe(self, request):
        self._tally.add([request])
        super().observe([request])
