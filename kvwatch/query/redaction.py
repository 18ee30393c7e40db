"""Replaces the keys in log records, each always by the same alias."""

import hmac
import re
import secrets
from typing import Final

from kvwatch.logs.params import listed_keys

LEFT_OUT: Final = "(left out)"
_PREFIX_BARS: Final = 7
_KEY_CHARACTER: Final = r'[^\s,\[\]"|{}]'
_KEY: Final = _KEY_CHARACTER + "++"
_OPENING: Final = r"""(?: ?[:=] ?\[{0,2}"?|\[)"""
# After a comma and a space, a list goes on only with what cannot be the label of the next field.
_FURTHER_KEYS: Final = rf"(?:,{_KEY}|, (?!src=|dst=){_KEY}(?<!:)(?=[,\]\n]|$| before))*"
# The ways in which messages introduce keys. Each row is a label, and the key or keys that follow it.
_CONTEXTS: Final = (
    (rf"\b(?:(?:object|obj|nested)?[ _]?keys|(?:object |failed )?ids|objects){_OPENING}", _KEY + _FURTHER_KEYS),
    (r"\bmultiput object\.|\bfailed id:", _KEY + _FURTHER_KEYS),
    (rf"\b(?:first ?)?(?:(?:object|obj)[ _]?(?:key|id)|object|obj|key|identifier){_OPENING}", _KEY),
    (r"\[objectkey |\bfind object |\bfor object key ", _KEY),
    (r"\bobject\(", rf"{_KEY_CHARACTER}{{1,1024}}(?=\)(?:[\s,.]|$))"),
    (r"\(", rf"{_KEY_CHARACTER}{{1,1024}}+(?=,[^\s,]*,\d+,\d+\))"),  # a batch pull lists (key, request, offset, size)
)
_LABELLED: Final = re.compile("|".join(f"(?:{label})({keys})" for label, keys in _CONTEXTS), re.IGNORECASE)
_COUNT: Final = re.compile(r"\d{1,5}")  # `objects: 3` is usually no key
_VARYING: Final = re.compile(r"(?<![a-z])[a-f]*+\d[\da-f]*+|\d++")
_PARAMS: Final = re.compile(r"\{(Object_key:.*?)\}(?= \|)")
_NESTED: Final = re.compile(r"(?<=Nested_keys:\[)[^\]]*")
_WORD: Final = re.compile(_KEY)
_KEY_START: Final = re.compile(r"^|(?<=[:(.=$])")
_NO_KEYS: Final = re.compile(r"\*\*\*|\+count:\d+|total:\d+")
_PUNCTUATION: Final = ".):;"
_MAX_SHAPE_CHARS: Final = 256
_MAX_STARTS: Final = 8


class Redactor:
    """Call `learn` with every record, and then `redact`.

    A key is replaced wherever a label such as `objectKey:` introduces it. A key that was seen so is also replaced
    anywhere else, unless it is a plain word or number. So is a word that differs from a key only in its numbers.
    Aliases come from a secret that is thrown away, so a key cannot be found by trying likely ones.
    """

    def __init__(self) -> None:
        self._secret = secrets.token_bytes(16)
        self._keys: set[str] = set()
        self._shapes: set[str] = set()

    def learn(self, record: str) -> None:
        body = _split(record)[1]
        params = _PARAMS.search(body)
        keys = [] if params is None else listed_keys(params[1])
        for found in _LABELLED.finditer(body, 0 if params is None else params.end()):
            keys += [key for key in _WORD.findall(found[found.lastindex or 0]) if not _COUNT.fullmatch(key)]
        self._keys.update(keys)
        self._shapes.update(shape for shape in map(_shape, keys) if shape[:2].isalpha())

    def redact(self, record: str) -> str:
        prefix, body = _split(record)
        params = _PARAMS.search(body)
        if params is None:
            return prefix + self._in_text(body)
        return prefix + body[: params.start(1)] + self._in_params(params[1]) + self._in_text(body[params.end(1) :])

    def _alias(self, key: str) -> str:
        if not key or _NO_KEYS.fullmatch(key):
            return key
        return "key-" + hmac.new(self._secret, key.encode("latin-1"), "sha256").hexdigest()[:12]

    def _in_params(self, params: str) -> str:
        keys, (name, _, rest) = set(listed_keys(params)), params.partition(":")
        rest = re.sub(r"[^,\[\]]+", lambda found: self._alias(found[0]) if found[0] in keys else found[0], rest)
        return f"{name}:{_NESTED.sub(lambda found: ','.join(map(self._alias, found[0].split(','))), rest)}"

    def _in_text(self, text: str) -> str:
        parts, done = [], 0
        for found in _LABELLED.finditer(text):
            start, end = found.span(found.lastindex or 0)
            parts += [_WORD.sub(self._in_word, text[done:start]), _WORD.sub(self._labelled_alias, text[start:end])]
            done = end
        return "".join([*parts, _WORD.sub(self._in_word, text[done:])])

    def _labelled_alias(self, found: re.Match[str]) -> str:
        """A full stop or a bracket after a known key is no part of it."""
        for key in (found[0].rstrip(_PUNCTUATION), found[0]):
            if key in self._keys:
                return self._alias(key) + found[0][len(key) :]
        return found[0]

    def _in_word(self, found: re.Match[str]) -> str:
        word = found[0]
        for start in [each.start() for each in _KEY_START.finditer(word)][:_MAX_STARTS]:
            for key in (word[start:], word[start:].rstrip(_PUNCTUATION)):
                if (key in self._keys or _shape(key) in self._shapes) and not _is_plain(key):
                    return word[:start] + self._alias(key) + word[start + len(key) :]
        return word


def _shape(key: str) -> str:
    """`blk-12-3f` has the shape `blk-0-0`."""
    return _VARYING.sub("0", key[:_MAX_SHAPE_CHARS])


def _is_plain(key: str) -> bool:
    """Such a key could also be a count or a word of a message."""
    return key.isascii() and (key.isalpha() or key.isdigit()) and len(key) < 12


def _split(record: str) -> tuple[str, str]:
    body = record.split("|", _PREFIX_BARS)[-1]
    return record[: len(record) - len(body)], body


def without_message(record: str) -> str:
    """For a record that kvwatch does not understand, and which may therefore hold a key anywhere."""
    return f"{_split(record)[0]}  {LEFT_OUT}"
