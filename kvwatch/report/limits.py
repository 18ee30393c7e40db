"""How much a page may hold, in memory and in the file. Counts and sums are exact whatever stands here."""

from typing import Final, NamedTuple

from kvwatch.stats.distribution import EXACT

MAX_NAME_CHARS: Final = 96
MAX_ID_CHARS: Final = 200
MAX_PARTIES: Final = 8  # peers, or suspects, of one request
MAX_INCIDENTS: Final = 100


class MemoryLimits(NamedTuple):
    """What the statistics of one period may hold. A cell is one distinct value in a `Distribution`."""

    # For each op.
    total_cells: int
    phase_cells: int
    part_digits: int  # significant digits of a phase's or a node's latency, at most
    nodes: int
    node_cells: int  # shared by the nodes
    clocks: int  # pods whose times stay apart until their offsets are known
    min_slot_us: int
    slots: int  # time slots of one clock
    all_slots: int
    range_dots: int  # sampled requests in each range of latency
    failed_dots: int
    slowest_dots: int
    batch_keys: int  # by which the slowest batch calls can be found

    # For the whole period.
    peers: int
    pairs: int  # of nodes
    contrast_requests: int  # of the troubled, and of the others, among which differences are sought; or 0
    top_n: int
    detailed: int  # how many of the Top-N keep their waterfall and lines
    failure_kinds: int
    bars: int  # of one request's waterfall
    lines: int  # of one request
    line_bytes: int  # of one request's lines together

    def for_rare_op(self) -> "MemoryLimits":
        """For an op that kvwatch has no limits for. There can be many of those, so each gets less."""
        return self._replace(
            total_cells=self.total_cells // 4, phase_cells=self.phase_cells // 2, node_cells=self.node_cells // 4,
            all_slots=self.all_slots // 2, range_dots=self.range_dots // 4 + 1, failed_dots=self.failed_dots // 4,
        )  # fmt: skip


class PageLimits(NamedTuple):
    """What one period may take on the page."""

    dot_bytes: int  # shared by the ops; their keys may take as much again
    columns: int  # of a heat map
    folded_ops: int  # of each side: the ops with little traffic that still get a section
    top_rows: int
    table_rows: int  # of nodes, and of peers
    plain_bytes: int  # of waterfalls and lines that stand in the page as text; the others are compressed
    detail_bytes: int  # of all waterfalls and lines, before compression

    def halved(self) -> "PageLimits":
        return PageLimits(*[(each + 1) // 2 for each in self])


# fmt: off
REPORT_MEMORY: Final = MemoryLimits(
    total_cells=32_768, phase_cells=2048, part_digits=EXACT, nodes=1024, node_cells=32_768,
    clocks=256, min_slot_us=31_250, slots=512, all_slots=8192,
    range_dots=600, failed_dots=2000, slowest_dots=300, batch_keys=250_000,
    peers=2048, pairs=20_000, contrast_requests=1500,
    top_n=2000, detailed=500, failure_kinds=24, bars=60, lines=150, line_bytes=40_000,
)
INTERVAL_MEMORY: Final = MemoryLimits(
    total_cells=2048, phase_cells=512, part_digits=3, nodes=72, node_cells=4096,
    clocks=16, min_slot_us=250_000, slots=96, all_slots=1024,
    range_dots=14, failed_dots=80, slowest_dots=50, batch_keys=12_000,
    peers=256, pairs=4500, contrast_requests=0,
    top_n=1000, detailed=50, failure_kinds=8, bars=32, lines=48, line_bytes=14_000,
)
# For each of the thirteen five-minute parts of the last hour.
HOUR_MEMORY: Final = INTERVAL_MEMORY._replace(
    total_cells=1024, phase_cells=400, nodes=0, clocks=0, min_slot_us=16_000_000, slots=128,
    range_dots=5, failed_dots=40, batch_keys=3000, peers=0, pairs=0,
)
# For the kept requests on a served page, which are at most a few thousand.
KEPT_MEMORY: Final = REPORT_MEMORY._replace(contrast_requests=0, detailed=50, bars=32, lines=48, line_bytes=14_000)

REPORT_PAGE: Final = PageLimits(
    dot_bytes=2_000_000, columns=160, folded_ops=10, top_rows=2000, table_rows=400,
    plain_bytes=1_000_000, detail_bytes=8_000_000,
)
INTERVAL_PAGE: Final = PageLimits(
    dot_bytes=48_000, columns=96, folded_ops=0, top_rows=1000, table_rows=80,
    plain_bytes=15_000, detail_bytes=1_400_000,
)
HOUR_PAGE: Final = INTERVAL_PAGE._replace(dot_bytes=20_000, table_rows=0, plain_bytes=0)
KEPT_PAGE: Final = INTERVAL_PAGE._replace(dot_bytes=600_000, folded_ops=4, columns=160, plain_bytes=0)
INCIDENT_EXAMPLES_PAGE: Final = REPORT_PAGE._replace(plain_bytes=0)
# fmt: on

MAX_REPORT_BYTES: Final = 9_500_000
MAX_SNAPSHOT_BYTES: Final = 4_000_000  # only a very long Top-N comes near it
