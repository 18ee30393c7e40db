"""`kvwatch bundle`."""

import os
import tempfile
from pathlib import Path
from typing import Any

from click import command

from kvwatch.base import formats
from kvwatch.base.errors import KvwatchError, UsageError
from kvwatch.base.units import size_bytes
from kvwatch.cli import options, reading, report
from kvwatch.query.output import write_json
from kvwatch.query.terminal import tell, write_text


@command(
    params=[
        options.path("--output -o", "FILE", "The archive to write.", "kvwatch-bundle.tar.gz"),
        options.text("--incident", "N", "Only this incident: its number in kvwatch incidents, from 1, or its key."),
        *reading.TIME_RANGE,
        options.switch("--redact", "Replace each key by an alias, and keep only text that is known to be harmless."),
        options.size("--target-size", "Thin out healthy traffic if the lines would take more than this.", "25MB"),
        options.LANG, reading.JSON, *reading.INPUT,
    ]
)  # fmt: skip
def bundle(output: Path, incident: str | None, redact: bool, target_size: str, **given: Any) -> None:
    """Pack the report, the verdict and the lines behind it into one archive to send on.

    It covers the time from --since to --until, or one --incident, or else all incidents.
    """
    from kvwatch.query.bundle import BundleOptions, Bundler, caveats, write_archive
    from kvwatch.report.page_files import replacing

    zones, lang, output = reading.time_zones(given), given["lang"], output.expanduser()
    target_bytes = options.at_least("--target-size", target_size, "10kB", size_bytes)
    _check_output(output, given["paths"])
    asked = BundleOptions(incident, redact, target_bytes, reading.memory_bytes(given), lang)
    with reading.open_source(given) as source, tempfile.TemporaryDirectory(prefix="kvwatch-") as home:
        bundler = Bundler(source, asked, zones, Path(home))
        contents = bundler.fill()
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            with replacing(output.resolve(), 0o666) as file:
                write_archive(Path(home), file)
        except OSError as error:
            raise KvwatchError(f"cannot write {output}: {error.strerror}") from None
    for caveat in caveats(contents):
        tell(f"warning: {caveat}")
    written_bytes = output.stat().st_size
    is_over = written_bytes > target_bytes
    if is_over:
        tell(
            f"warning: the bundle takes {formats.size(written_bytes)}, more than --target-size {target_size}. It keeps "
            "the report, every slow or failed request, and what the verdict needs. Choose one --incident, or less time."
        )
    if given["as_json"]:
        made = {"path": str(output), "size_bytes": written_bytes, "over_target": is_over}
        write_json([made | bundler.fields(contents)])
        return
    checked = "; its lines give the same verdict" if contents.same_verdict else ""
    write_text(f"Bundle: {output} ({formats.size(written_bytes)}, {contents.records:,} records{checked})")
    for each in contents.incidents:
        write_text(each.summary(lang), lead="  ")
    if not contents.incidents:
        write_text("No incident lies in this time.", lead="  ")


def _check_output(output: Path, inputs: list[str]) -> None:
    """Before the work, so that a slip costs neither minutes nor an archive of logs."""
    from kvwatch.query.bundle import is_bundle

    if not output.name.endswith((".tar.gz", ".tgz")):
        raise UsageError(f"--output: {output} must end in .tar.gz or .tgz")
    if not output.exists():
        report.check_output(output, inputs)
    elif any(os.path.exists(path) and output.samefile(path) for path in inputs):
        raise UsageError(f"--output: {output} is also the input")
    elif not output.is_file() or (output.stat().st_size and not is_bundle(output)):
        raise UsageError(f"--output: {output} exists and is no earlier bundle, so kvwatch does not overwrite it")
