"""How much a report may hold, in memory and on the page. Counts and sums are exact whatever stands here."""

from typing import Final, NamedTuple

MAX_OPS: Final = 64  # for each side
MAX_STATUSES: Final = 32  # for each op
MAX_NAME_CHARS: Final = 96
MAX_ID_CHARS: Final = 200


class MemoryLimits(NamedTuple):
    """What a tally may hold. The first group applies to each Get or Set op."""

    total_bins: int  # distinct latencies; any other op has a sixteenth of this
    phase_bins: int
    part_bits: int  # significant bits of a phase's or a node's latency, at most
    nodes: int
    node_bins: int  # shared by the nodes
    clocks: int  # pods whose times stay apart until their offsets are known
    min_slot_us: int
    slots: int  # time slots of one clock
    all_slots: int
    band_points: int  # sampled requests in each latency band
    failed_points: int
    slowest_points: int

    peers: int
    top_n: int
    detailed: int  # how many of the Top-N keep their waterfall and lines
    failure_kinds: int
    bars: int
    lines: int
    line_bytes: int  # of one request's lines together


class PageLimits(NamedTuple):
    """What one period may take on the page."""

    point_bytes: int  # shared by the ops
    columns: int  # of a heat map
    top_rows: int
    table_rows: int  # of nodes, and of peers
    plain_bytes: int  # of waterfalls and lines that stand in the page as text; the others are compressed
    detail_bytes: int  # of all of them, before that

    def halved(self) -> "PageLimits":
        return PageLimits(*[(each + 1) // 2 for each in self])


# fmt: off
REPORT: Final = MemoryLimits(
    total_bins=65_536, phase_bins=2048, part_bits=40, nodes=1024, node_bins=32_768,
    clocks=256, min_slot_us=31_250, slots=512, all_slots=8192,
    band_points=300, failed_points=2000, slowest_points=300,
    peers=2048, top_n=2000, detailed=500, failure_kinds=24, bars=60, lines=150, line_bytes=40_000,
)
INTERVAL: Final = MemoryLimits(
    total_bins=2048, phase_bins=512, part_bits=9, nodes=72, node_bins=4096,
    clocks=16, min_slot_us=250_000, slots=96, all_slots=1024,
    band_points=14, failed_points=80, slowest_points=50,
    peers=256, top_n=1000, detailed=50, failure_kinds=8, bars=32, lines=48, line_bytes=14_000,
)
# One of the thirteen parts of the last hour.
HOUR: Final = INTERVAL._replace(
    total_bins=1024, phase_bins=256, nodes=0, clocks=0, min_slot_us=16_000_000, slots=128,
    band_points=5, failed_points=40, peers=0,
)

REPORT_ROOM: Final = PageLimits(
    point_bytes=1_400_000, columns=160, top_rows=2000, table_rows=400, plain_bytes=1_000_000, detail_bytes=8_000_000,
)
INTERVAL_ROOM: Final = PageLimits(
    point_bytes=50_000, columns=96, top_rows=1000, table_rows=80, plain_bytes=25_000, detail_bytes=1_400_000,
)
HOUR_ROOM: Final = INTERVAL_ROOM._replace(point_bytes=24_000, table_rows=0, plain_bytes=0)
# fmt: on

MAX_REPORT_BYTES: Final = 9_500_000
MAX_SNAPSHOT_BYTES: Final = 4_000_000  # only a very long Top-N comes near it
