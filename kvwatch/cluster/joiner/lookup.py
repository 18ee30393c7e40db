"""Finds kept requests in whichever joiners have them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Final, TypeVar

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
_NOT_UNDERSTOOD: Final = (ValueError, KeyError, TypeError, AttributeError)

_Question = TypeVar("_Question", protocol.Lookup, protocol.SearchQuestion)
_Answer = TypeVar("_Answer", protocol.LookupAnswer, protocol.SearchAnswer)


class TraceLookup:
    """Asks all joiners over NATS, and answers them.

    So a browser need only reach one joiner, and a trace is still found after the number of partitions has changed.
    A joiner that is silent, or that has just left a question unanswered, is not waited for.
    """

    def __init__(self, store: StoreReader, session: NatsSession, partition: tuple[int, int], roster: Roster) -> None:
        self._store = store
        self._session = session
        self._partition = partition
        self._others = {(index, partition[1]) for index in range(partition[1])} - {partition}
        self._roster = roster
        self._shunned_until_s: dict[tuple[int, int], float] = {}  # by partition, on the roster's clock
        self._loop = asyncio.get_running_loop()

    async def serve(self, connection: Connection) -> None:
        await self._serve(connection, protocol.LOOKUPS, protocol.Lookup, self._answer_lookup)
        await self._serve(connection, protocol.SEARCHES, protocol.SearchQuestion, self._answer_search)

    def search(self, searches: Sequence[Search]) -> Found:
        """Call in a thread. A joiner that does not answer, or not in a way that is understood, counts as silent."""
        question = protocol.SearchQuestion([protocol.SearchRow(*each) for each in searches])
        answers = self._ask(protocol.SEARCHES, question, protocol.SearchAnswer, _SEARCH_TIMEOUT_S)
        asking = asyncio.run_coroutine_threadsafe(answers, self._loop)
        found, silent = search_store(self._store, searches).requests, set(self._others)
        for partition, answer in asking.result(2 * _TIMEOUT_S).items():
            with suppress(*_NOT_UNDERSTOOD):
                theirs = [list(map(decode_request, some)) for some in answer.requests]
                found = [ours + more for ours, more in zip(found, theirs, strict=True)]
                silent.discard(partition)
        newest = [
            sorted(some, key=lambda each: -each.end_us)[: one.limit] for some, one in zip(found, searches, strict=True)
        ]
        return Found(newest, [f"{index}/{count}" for index, count in sorted(silent)])

    def find(self, trace_id: str) -> list[Request]:
        """Call in a thread. Raises KvwatchError if the joiner that would have it cannot be asked."""
        kept = self._store.trace(trace_id)
        if kept or len(trace_id) > MAX_TRACE_ID_CHARS:
            return kept
        asking = self._ask(protocol.LOOKUPS, protocol.Lookup(trace_id), protocol.LookupAnswer, _TIMEOUT_S)
        answers = asyncio.run_coroutine_threadsafe(asking, self._loop).result(2 * _TIMEOUT_S)
        try:
            kept = [_restored(fields, evidence) for each in answers.values() for fields, evidence in each.requests]
        except _NOT_UNDERSTOOD:
            raise KvwatchError("another joiner has this trace, but its answer is not understood") from None
        slot = protocol.slot_of(protocol.fingerprint(trace_id.encode().decode("latin-1")))
        for index, count in self._others - answers.keys():
            if not kept and slot in slots_of(index, count):
                cause = "its joiner does not answer" if self._session.connection else "NATS cannot be reached"
                raise KvwatchError(f"this trace belongs to partition {index}/{count}, and {cause}")
        return kept

    async def _ask(
        self, subject: str, question: msgspec.Struct, kind: type[_Answer], timeout_s: float
    ) -> dict[tuple[int, int], _Answer]:
        """The other joiners' answers, by partition. A lookup ends with the first that has the trace, whoever it is."""
        answers: dict[tuple[int, int], _Answer] = {}
        connection, awaited = self._session.connection, self._awaited()
        if connection is None or not awaited:
            return answers
        with suppress(Exception):  # whatever went wrong, the caller tells it as a partition that did not answer
            async with asyncio.timeout(timeout_s), connection.ask(subject, protocol.encode(question)) as replies:
                async for data in replies:
                    answer = self._session.decode(data, kind)
                    if isinstance(answer, protocol.LookupAnswer) and answer.requests:
                        return {answer.partition: answer}
                    if answer is not None and answer.partition in self._others:
                        answers[answer.partition] = answer
                    if awaited <= answers.keys():
                        break
        self._shunned_until_s |= dict.fromkeys(awaited - answers.keys(), self._roster.now_s + _SHUNNED_S)
        return answers

    def _awaited(self) -> set[tuple[int, int]]:
        """One that has left a question unanswered is waited for again once it is heard, a while later."""
        return {
            partition
            for partition, joiner in self._roster.joiners.items()
            if partition in self._others
            and self._roster.is_heard(joiner)
            and (joiner.heard_s or 0) >= self._shunned_until_s.get(partition, 0)
        }

    async def _serve(
        self, connection: Connection, subject: str, kind: type[_Question], answer: Callable[[_Question, int], bytes]
    ) -> None:
        async def reply(data: bytes) -> bytes | None:
            if (question := self._session.decode(data, kind)) is not None:
                with suppress(KvwatchError):
                    return await asyncio.to_thread(answer, question, connection.max_message_bytes)
            return None

        await connection.serve(subject, reply)

    def _answer_search(self, question: protocol.SearchQuestion, limit_bytes: int) -> bytes:
        """If it is too large for one message, the older requests are left out."""
        searches = [Search(*msgspec.structs.astuple(each)) for each in question.searches]
        found = search_store(self._store, searches).requests
        lists = [[msgspec.json.encode(request.as_stored()) for request in some] for some in found]
        while len(data := protocol.encode(protocol.SearchAnswer(self._partition, lists))) > limit_bytes and any(lists):
            lists = [some[: len(some) // 2] for some in lists]
        return data

    def _answer_lookup(self, question: protocol.Lookup, limit_bytes: int) -> bytes:
        """If it is too large for one message, the middle of each request's lines is left out."""
        kept = self._store.stored(question.trace_id)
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
