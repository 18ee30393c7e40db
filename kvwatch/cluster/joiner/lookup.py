"""Finds kept requests in whichever joiners have them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import msgspec

from kvwatch.base.errors import KvwatchError
from kvwatch.cluster import protocol
from kvwatch.cluster.connection import Connection
from kvwatch.cluster.joiner.roster import Roster
from kvwatch.cluster.protocol import slots_of
from kvwatch.cluster.session import NatsSession
from kvwatch.diagnose.evidence import restore_detail
from kvwatch.diagnose.request import Request
from kvwatch.logs.cut import NOT_SENT, cut_mark
from kvwatch.logs.records import MAX_TRACE_ID_CHARS
from kvwatch.report.kept import Found, search_store
from kvwatch.store.reader import StoreReader, decode_request
from kvwatch.store.row_ids import Search

_TIMEOUT_S: Final = 5
_SEARCH_TIMEOUT_S: Final = 3
_SHUNNED_S: Final = 10
_MAX_ANSWER_BYTES: Final = 16 << 20  # before deflating
_LOOKUPS: Final = msgspec.msgpack.Decoder(protocol.Lookup)
_ANSWERS: Final = msgspec.msgpack.Decoder(protocol.LookupAnswer)
_SEARCHES: Final = msgspec.msgpack.Decoder(protocol.SearchQuestion)
_SEARCH_ANSWERS: Final = msgspec.msgpack.Decoder(protocol.SearchAnswer)


class TraceLookup:
    """Asks all joiners over NATS, and answers them.

    So a browser need only reach one joiner, and a trace is still found after the number of partitions has changed.
    A joiner that is silent, or that has just left a question unanswered, is not waited for.
    """

    def __init__(self, store: StoreReader, session: NatsSession, partition: tuple[int, int], roster: Roster) -> None:
        self._store = store
        self._session = session
        self._partition = partition
        self._roster = roster
        self._shunned_until_s: dict[int, float] = {}  # by partition, on the roster's clock
        self._loop = asyncio.get_running_loop()

    async def serve(self, connection: Connection) -> None:
        async def answer(data: bytes) -> bytes | None:
            lookup = self._session.decode(data, _LOOKUPS)
            if lookup is not None:
                with suppress(KvwatchError):
                    return await asyncio.to_thread(self._answer, lookup.trace_id, connection.max_message_bytes)
            return None

        async def answer_search(data: bytes) -> bytes | None:
            question = self._session.decode(data, _SEARCHES)
            if question is not None:
                with suppress(KvwatchError):
                    return await asyncio.to_thread(self._answer_search, question, connection.max_message_bytes)
            return None

        await connection.serve(protocol.LOOKUPS, answer)
        await connection.serve(protocol.SEARCHES, answer_search)

    def search(self, searches: Sequence[Search]) -> Found:
        """Call in a thread. A joiner that does not answer, or not in a way that is understood, counts as silent."""
        index, count = self._partition
        asking = asyncio.run_coroutine_threadsafe(self._ask_all(searches), self._loop)
        found = search_store(self._store, searches).requests
        silent = set(range(count)) - {index}
        for partition, lists in asking.result(2 * _TIMEOUT_S).items():
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                found = [ours + list(map(decode_request, theirs)) for ours, theirs in zip(found, lists, strict=True)]
                silent.discard(partition)
        newest = [
            sorted(some, key=lambda each: -each.end_us)[: one.limit] for some, one in zip(found, searches, strict=True)
        ]
        return Found(newest, [f"{partition}/{count}" for partition in sorted(silent)])

    async def _ask_all(self, searches: Sequence[Search]) -> dict[int, list[list[bytes]]]:
        """The other joiners' answers, by partition."""
        index, count = self._partition
        answered: dict[int, list[list[bytes]]] = {}
        awaited = self._awaited()
        if self._session.connection is not None and awaited:
            question = protocol.encode(protocol.SearchQuestion([protocol.SearchRow(*each) for each in searches]))
            with suppress(Exception):  # whatever went wrong, the caller tells it as a partition that did not answer
                async with (
                    asyncio.timeout(_SEARCH_TIMEOUT_S),
                    self._session.connection.ask(protocol.SEARCHES, question) as answers,
                ):
                    async for data in answers:
                        answer = self._session.decode(data, _SEARCH_ANSWERS)
                        if answer is not None and answer.partition[1] == count and answer.partition[0] != index:
                            answered[answer.partition[0]] = answer.requests
                        if awaited <= answered.keys():
                            break
            self._give_up_on(awaited - answered.keys())
        return answered

    def _awaited(self) -> set[int]:
        index, count = self._partition
        heard = set(range(count)) - {index, *self._roster.silent_partitions(count)}
        heard_s = {each: self._roster.joiners[each, count].heard_s or 0 for each in heard}
        return {each for each in heard if heard_s[each] >= self._shunned_until_s.get(each, 0)}

    def _give_up_on(self, partitions: set[int]) -> None:
        """They are waited for again once they are heard, a while from now."""
        self._shunned_until_s |= dict.fromkeys(partitions, self._roster.now_s + _SHUNNED_S)

    def _answer_search(self, question: protocol.SearchQuestion, limit_bytes: int) -> bytes:
        """If it is too large for one message, the older requests are left out."""
        found = search_store(
            self._store, [Search(*msgspec.structs.astuple(each)) for each in question.searches]
        ).requests
        lists = [[msgspec.json.encode(request.as_stored()) for request in some] for some in found]
        while len(data := protocol.encode(protocol.SearchAnswer(self._partition, lists))) > limit_bytes and any(lists):
            lists = [some[: len(some) // 2] for some in lists]
        return data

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
        awaited = self._awaited()
        if self._session.connection is not None and awaited:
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
                        if not unanswered & awaited:
                            break
            self._give_up_on(unanswered & awaited)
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
    head, tail = evidence[: evidence.rfind(b"\n", 0, half) + 1], evidence[evidence.find(b"\n", -half - 1) + 1 :]
    mark = cut_mark(head.partition(b"\n")[0].decode("latin-1"), NOT_SENT) + "\n" if head else ""
    return head + mark.encode("latin-1") + tail


def _restored(fields: bytes, evidence: bytes) -> Request:
    request = decode_request(fields)
    restore_detail(request, evidence)
    return request
