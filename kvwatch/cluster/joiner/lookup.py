"""Finds a kept trace in whichever joiner has it."""

import asyncio
from contextlib import suppress
from typing import Final

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.cluster import protocol
from kvwatch.cluster.connection import Connection
from kvwatch.cluster.protocol import slots_of
from kvwatch.cluster.session import NatsSession
from kvwatch.diagnose.evidence import restore_detail
from kvwatch.diagnose.request import Request, request_from_json
from kvwatch.logs.records import MAX_TRACE_ID_CHARS
from kvwatch.store.reader import StoreReader

_TIMEOUT_S: Final = 5
_MAX_ANSWER_BYTES: Final = 16 << 20  # before deflating
_LOOKUPS: Final = msgspec.msgpack.Decoder(protocol.Lookup)
_ANSWERS: Final = msgspec.msgpack.Decoder(protocol.LookupAnswer)


class TraceLookup:
    """Asks all joiners over NATS, and answers them.

    So a browser need only reach one joiner, and a trace is still found after the number of partitions has changed.
    """

    def __init__(self, store: StoreReader, session: NatsSession, partition: tuple[int, int]) -> None:
        self._store = store
        self._session = session
        self._partition = partition
        self._loop = asyncio.get_running_loop()

    async def serve(self, connection: Connection) -> None:
        async def answer(data: bytes) -> bytes | None:
            lookup = self._session.decode(data, _LOOKUPS)
            if lookup is not None:
                with suppress(KvwatchError):
                    return await asyncio.to_thread(self._answer, lookup.trace_id, connection.max_message_bytes)
            return None

        await connection.serve(protocol.LOOKUPS, answer)

    def find(self, trace_id: str) -> list[Request]:
        """Call in a thread. Raises KvwatchError if the joiner that would have it cannot be asked."""
        kept = self._store.trace(trace_id)
        if kept or len(trace_id) > MAX_TRACE_ID_CHARS:
            return kept
        found = asyncio.run_coroutine_threadsafe(self._ask(trace_id), self._loop).result(2 * _TIMEOUT_S)
        try:
            return [_restored(fields, evidence) for fields, evidence in found]
        except (ValueError, KeyError, TypeError, AttributeError):
            raise KvwatchError("another joiner has this trace, but its answer is not understood") from None

    async def _ask(self, trace_id: str) -> list[tuple[bytes, bytes]]:
        index, count = self._partition
        unanswered = set(range(count)) - {index}
        if self._session.connection is not None and unanswered:
            question = protocol.encode(protocol.Lookup(trace_id))
            with suppress(Exception):  # whatever went wrong, it is told below as a partition that did not answer
                async with (
                    asyncio.timeout(_TIMEOUT_S),
                    self._session.connection.ask(protocol.LOOKUPS, question) as answers,
                ):
                    async for data in answers:
                        answer = self._session.decode(data, _ANSWERS)
                        if answer is not None and answer.requests:
                            return answer.requests
                        if answer is not None and answer.partition[1] == count:
                            unanswered.discard(answer.partition[0])
                        if not unanswered:
                            break
        slot = protocol.slot_of(protocol.fingerprint(trace_id.encode().decode("latin-1")))
        for silent in unanswered:
            if slot in slots_of(silent, count):
                cause = "its joiner does not answer" if self._session.connection else "NATS cannot be reached"
                raise KvwatchError(f"this trace belongs to partition {silent}/{count}, and {cause}")
        return []

    def _answer(self, trace_id: str, limit_bytes: int) -> bytes:
        """If it is too large for one message, the middle of each request's lines is left out."""
        kept = self._store.stored(trace_id)
        room_bytes = _MAX_ANSWER_BYTES // max(1, len(kept))
        while True:
            requests = [(fields, _shortened(evidence, room_bytes)) for fields, evidence in kept]
            data = protocol.encode(protocol.LookupAnswer(self._partition, requests))
            if len(data) <= limit_bytes or not room_bytes:
                return data
            room_bytes //= 2


def _shortened(evidence: bytes, limit_bytes: int) -> bytes:
    if len(evidence) <= limit_bytes:
        return evidence
    half = limit_bytes // 2
    return evidence[: evidence.rfind(b"\n", 0, half) + 1] + evidence[evidence.find(b"\n", -half - 1) + 1 :]


def _restored(fields: bytes, evidence: bytes) -> Request:
    request = request_from_json(msgspec.json.decode(fields))
    restore_detail(request, evidence)
    return request
