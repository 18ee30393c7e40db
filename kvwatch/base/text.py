"""Text for people: the catalogue of words in both languages, and log text made safe for a terminal.

The catalogue is kvwatch/words, with a file for each topic. The key `incident.sign.resent` is `resent` in the section
`sign` of incident.toml. Fields stand in braces. `{n}` is a count, and `{s}` is its English plural.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any, Final, NamedTuple

from kvwatch.base.formats import number

LANGUAGES: Final = ("en", "zh")
CATALOGUE: Final = Path(__file__).parent.parent / "words"


class Text(NamedTuple):
    """One sentence or phrase, in English and in Simplified Chinese. Both may have the same `{placeholders}`."""

    en: str
    zh: str

    def say(self, lang: str, /, **values: object) -> str:
        """The text in one language. If values are given, they fill the placeholders."""
        text = self.zh if lang == "zh" else self.en
        return fill(text, **{name: _said(value, lang) for name, value in values.items()}) if values else text

    def filled(self, **values: object) -> "Text":
        """The text with its placeholders filled, still in both languages. A value may itself be a `Text`."""
        return Text(self.say("en", **values), self.say("zh", **values))


class _Filler(Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        if format_spec or not isinstance(value, int | float):
            return format(value, format_spec)
        return number(value) if isinstance(value, int) else f"{value:g}"


def fill(text: str, /, n: object = 0, **values: object) -> str:
    """An int is printed as a count, so give a code such as a status as a str."""
    return _Filler().format(text, n=n, s="" if n == 1 else "s", **values)


def _said(value: object, lang: str) -> object:
    return value.say(lang) if isinstance(value, Text) else value


@cache
def topic(name: str) -> dict[str, Text]:
    """One file of the catalogue. Parsing is slow, so ask for words when they are said, and never on import."""
    import tomllib

    return dict(_flattened(tomllib.loads((CATALOGUE / f"{name}.toml").read_text(encoding="utf-8"))))


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Text]]:
    for name, entry in table.items():
        yield from [(prefix + name, Text(**entry))] if "en" in entry else _flattened(entry, f"{prefix}{name}.")


def phrase(key: str, /, **values: object) -> Text:
    name, _, rest = key.partition(".")
    return topic(name)[rest].filled(**values)


def phrase_if_any(key: str, /, **values: object) -> Text | None:
    """For a section that has words for only some names."""
    name, _, rest = key.partition(".")
    return phrase(key, **values) if rest in topic(name) else None


def joined(parts: Iterable[Text | str], between: str = "joining.space") -> Text:
    """By default, as sentences follow each other."""
    texts = [each if isinstance(each, Text) else Text(each, each) for each in parts]
    return Text(*(phrase(between).say(lang).join(each.say(lang) for each in texts) for lang in LANGUAGES))


def listed(parts: Iterable[Text | str], most: int | None = None) -> Text:
    """Such as `a, b and 3 more`."""
    every = list(parts)
    names, more = joined(every[:most], "joining.comma"), len(every) - len(every[:most])
    return phrase("joining.and_more", names=names, n=more) if more else names


def printable(text: str) -> str:
    """Escapes control characters, so that text from a log cannot move a terminal's cursor."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
