"""Text for people: sentences in both languages, and log text made safe for a terminal."""

from typing import Final, NamedTuple

LANGUAGES: Final = ("en", "zh")


class Text(NamedTuple):
    """One sentence or phrase, in English and in Simplified Chinese. Both may have the same `{placeholders}`."""

    en: str
    zh: str

    def say(self, lang: str, /, **values: object) -> str:
        """The text in one language. If values are given, they fill the placeholders."""
        text = self.zh if lang == "zh" else self.en
        return text.format(**_in_language(values, lang)) if values else text

    def filled(self, **values: object) -> "Text":
        """The text with its placeholders filled, still in both languages. A value may itself be a `Text`."""
        return Text(self.say("en", **values), self.say("zh", **values))


def _in_language(values: dict[str, object], lang: str) -> dict[str, object]:
    return {name: value.say(lang) if isinstance(value, Text) else value for name, value in values.items()}


def printable(text: str) -> str:
    """Escapes control characters, so that text from a log cannot move a terminal's cursor."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
