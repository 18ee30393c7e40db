"""Gives stored and shipped state a version: the msgpack pair `[version, body]`.

The field names of a body are part of its format. To rename one in the code, keep the old name with
`msgspec.field(name=...)`. A field that has a default can be added without a new version.
"""

from typing import TypeVar

import msgspec

_Body = TypeVar("_Body")


def seal(version: int, body: object) -> bytes:
    return msgspec.msgpack.encode((version, body))


def unseal(version: int, data: bytes, body_type: type[_Body]) -> _Body:
    """Raises ValueError if `data` is malformed, or of another version."""
    try:
        found, body = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
        if found != version:
            raise ValueError(f"format {found} is not the {version} that this kvwatch reads")
        return msgspec.msgpack.decode(body, type=body_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
