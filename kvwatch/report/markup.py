"""Templates and words into one safe document."""

import colorsys
import hashlib
import re
import sys
import zlib
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from types import SimpleNamespace
from typing import Any, Final
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from kvwatch import __version__
from kvwatch.base import formats
from kvwatch.base.stamps import format_stamp
from kvwatch.base.text import Text, fill, topic
from kvwatch.diagnose.phases import HOP_COLOURS, PHASE_BY_NAME, PHASES
from kvwatch.logs.statuses import status_name
from kvwatch.report import report_stats
from kvwatch.stats import tally

TEMPLATES: Final = Path(__file__).parent / "templates"
# Controls, direction overrides, and what cannot be encoded. None may pass from a log or a file name to a page.
_UNPRINTABLE: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def words(lang: str) -> dict[str, str]:
    return {key: text.say(lang) for key, text in topic("page").items()}


@cache
def script_words(lang: str) -> dict[str, str]:
    """The words that the scripts use, which they name as `words.KEY`."""
    used = {key for path in TEMPLATES.glob("*.js") for key in re.findall(r"\bwords\.(\w+)", static(path.name))}
    return {key: text for key, text in words(lang).items() if key in used}


def on_dark(colour: str) -> str:
    """The same hue, light enough to be seen on a dark page."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*[each / 255 for each in bytes.fromhex(colour[1:])])
    lighter = colorsys.hls_to_rgb(hue, 0.22 + 0.7 * lightness, 0.8 * saturation)
    return "#" + bytes(round(255 * each) for each in lighter).hex()


@cache
def static(name: str) -> Markup:
    """A script or a style sheet, without the indentation and the comment lines that every snapshot would repeat."""
    text = re.sub(r"(?m)^\s*(//.*\n)?", "", (TEMPLATES / name).read_text(encoding="utf-8"))
    return Markup(re.sub(r"/\*.*?\*/| (?=[{}])|(?<=[{;:]) ", "", text) if name.endswith(".css") else text)


def script_hash(script: bytes) -> str:
    """What lets an inline script through the page's content security policy."""
    return f"'sha256-{b64encode(hashlib.sha256(script).digest()).decode()}'"


def render(template: str, lang: str, **values: Any) -> str:
    def say(text: Text) -> str:
        return text.say(lang)

    def step(label: str) -> str:
        """A waterfall's label is a fixed phrase, a name from the logs, or such a name and a last word."""
        name, space, last = label.rpartition(" ")
        return said.get(f"step_{label}") or name + space + said.get(f"step_{last}", last)

    said = words(lang)
    values = (
        {"served": False, "root": ""} | values | {"lang": lang, "w": SimpleNamespace(**said), "say": say, "step": step}
    )
    page = _environment().get_template(template).render(values)
    return _UNPRINTABLE.sub("\ufffd", page)


class PackedMarkup:
    """Markup that travels compressed, for rows.js to unpack when a row is opened. It shrinks about tenfold."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._numbers: dict[int, int] = {}

    def add(self, subject: object, caller: Callable[[], Markup]) -> str:
        """For a call block, whose body is rendered once for each subject. Gives that piece's number."""
        if id(subject) not in self._numbers:
            self._numbers[id(subject)] = len(self._pieces)
            self._pieces.append(_UNPRINTABLE.sub("\ufffd", caller()))
        return str(self._numbers[id(subject)])

    def encoded(self) -> Markup:
        return Markup(b64encode(zlib.compress("\0".join(self._pieces).encode())).decode())


def _phase_styles() -> Markup:
    """A class for the colour of each phase and hop. Remainders are hatched too."""
    colours = {phase.name: phase.colour for phase in PHASES} | HOP_COLOURS
    light = "".join(f".p-{name}{{background-color:{colour}}}" for name, colour in colours.items())
    dark = "".join(f".p-{name}{{background-color:{on_dark(colour)}}}" for name, colour in colours.items())
    hatched = ",".join(f".p-{phase.name}" for phase in PHASES if phase.remainder) + "{background-image:var(--hatch)}"
    return Markup(f"{light}\n{hatched}\n@media screen and (prefers-color-scheme:dark){{{dark}}}")


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling the templates takes longer than making a page. So they are kept as Python keeps compiled modules."""

    def get_source_checksum(self, source: str) -> str:
        """This module's settings shape the compiled code too."""
        return super().get_source_checksum(source + Path(__file__).read_text(encoding="utf-8"))

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):
                Path(self.directory).mkdir(exist_ok=True)
                super().dump_bytecode(bucket)
                Path(self.directory, self.pattern % bucket.key).chmod(0o644)


def compile_templates() -> None:
    """For an installation that its users cannot write to."""
    for path in TEMPLATES.glob("*.html"):
        _environment().get_template(path.name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_CompiledTemplates(str(TEMPLATES / "__pycache__"), f"%s.jinja-{jinja2.__version__}"),
    )
    shown = (
        formats.ms,
        formats.brief_ms,
        formats.span,
        formats.percent,
        formats.at_most,
        formats.number,
        formats.rate,
        formats.time_of_day,
        formats.moment,
    )
    environment.filters.update({each.__name__: each for each in shown})
    environment.filters.update(
        size=partial(formats.size, gap=" "),
        fill=fill,
        stamp=format_stamp,
        status_name=status_name,
        in_url=_in_url,
        log_name=log_file_name,
    )
    environment.globals.update(
        version=__version__, script_hash=script_hash,
        static=static, phase_styles=_phase_styles(), time_range=formats.time_range,
        PHASES=PHASE_BY_NAME, TAGS=topic("tag"),
        OTHER=tally.OTHER, OTHER_STATUS=tally.OTHER_STATUS, VIA_CLIENT=report_stats.VIA_CLIENT,
    )  # fmt: skip
    return environment


def log_file_name(trace_id: str) -> str:
    """What a trace's lines are saved as."""
    return (re.sub(r"[^\w-]", "_", trace_id, flags=re.ASCII)[:128] or "trace") + ".log"


def _in_url(text: str) -> str:
    return quote(text, safe="", errors="replace")
