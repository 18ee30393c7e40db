"""`explain`: prints what sets the slow and failed requests apart."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from kvwatch.base import formats
from kvwatch.diagnose.directory import Directory
from kvwatch.query import columns
from kvwatch.query.columns import Column
from kvwatch.query.output import Form, write_rows
from kvwatch.query.terminal import bar, write_text
from kvwatch.stats.contrast import Contrast
from kvwatch.stats.differences import Difference, Trait
from kvwatch.stats.dimensions import pod_at

SAMPLE_SIZE: Final = 20_000  # of each kind of request, in which findings are looked for
_MAX_SUSPECTS: Final = 3
_BAR_CELLS: Final = 10
_COLUMNS: Final = (
    Column("FIELD"), Column("VALUE", least=16, keep_end=True), columns.number("OF SLOW"), columns.number("OF OTHERS"),
    columns.number("SLOW", spare=1), Column("", spare=2), Column("", least=16),
)  # fmt: skip


def write_differences(differences: Sequence[Difference], contrast: Contrast, form: Form, directory: Directory) -> None:
    if form is not Form.TABLE:
        names = list(_fields(Difference("", Trait("op", None), 0, 1, 0, 1), directory))
        write_rows(form, names, (_fields(each, directory) for each in differences))
        return
    for side, (troubled, others) in contrast.totals().items():
        write_text(f"{side}: {troubled:,} of {troubled + others:,} requests were slow or failed.", "bold")
        if of_side := [each for each in differences if each.side == side]:
            columns.write_table(_COLUMNS, _rows(of_side, directory))
        else:
            write_text(why_nothing(troubled, others))
        if suspects := contrast.suspects(side)[:_MAX_SUSPECTS]:
            write_text("Their suspects: " + ", ".join(f"{pod} {formats.percent(share)}" for pod, share in suspects))
        write_text()
    if differences:
        write_text("OF SLOW is the share of the slow and failed requests that have the value, and OF OTHERS that of "
                   "the rest. What you can act on and explains most comes first.", "dim")  # fmt: skip


def why_nothing(troubled: int, others: int) -> str:
    if not troubled:
        return "There is nothing to explain. A lower --slow makes more requests count as slow."
    if not others:
        return "There are no other requests to compare them with. A higher --slow makes fewer count as slow."
    return "Nothing sets them apart by more than chance would."


def _fields(difference: Difference, directory: Directory) -> dict[str, Any]:
    trait = difference.trait
    return difference.as_json() | {"peer_pod": pod_at(trait.value, directory) if trait.field == "peer" else None}


def _rows(differences: Sequence[Difference], directory: Directory) -> Iterator[list[Any]]:
    def label(trait: Trait) -> str:
        return directory.name(trait.label) if trait.field == "peer" else trait.label

    def notes(each: Difference) -> Iterator[str]:
        if each.bytes_per_s and each.value_bytes:
            yield f"while it moved {formats.size(each.bytes_per_s)}/s, {formats.size(each.value_bytes)} a request"
        if each.worst_share:
            yield f"{formats.percent(each.worst_share)} of the worst"
        if each.aliases:
            yield "same requests as " + ", ".join(f"{alias.field} {label(alias)}" for alias in each.aliases)

    for each in differences:
        yield [
            each.trait.field,
            label(each.trait),
            formats.percent(each.slow_share),
            formats.percent(each.other_share),
            each.slow,
            bar(each.explained, _BAR_CELLS),
            "; ".join(notes(each)),
        ]
