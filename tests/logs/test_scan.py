"""The methods of `bytes` are the reference. These tests matter most on the compiled build."""

import random
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvwatch.fast import scan
from kvwatch.fast.memo import Memo

ALPHABET = b"ab|\x00\x01\x7f\x80\xef\xff"  # with the bytes at which word arithmetic carries


def cases(count=4000):
    chance = random.Random(1)
    for _ in range(count):
        data = bytes(chance.choices(ALPHABET[: chance.choice([2, 3, 9])], k=chance.randrange(60)))
        start, end = sorted(chance.choices(range(len(data) + 1), k=2))
        yield chance, data, start, end


def test_a_byte_is_found_where_bytes_finds_it():
    for _, data, start, end in cases():
        assert [scan.find_byte(data, byte, start, end) for byte in ALPHABET] == [
            data.find(byte, start, end) for byte in ALPHABET
        ]


def test_a_literal_is_found_where_bytes_finds_it():
    for chance, data, start, end in cases():
        at = chance.choice([start, chance.randint(0, len(data))])
        wanted = bytearray(data[at : at + chance.randint(1, 30)] or b"a")
        if chance.random() < 0.4:
            wanted[chance.randrange(len(wanted))] ^= 1
        literal = scan.Literal(wanted.decode("latin-1"))

        assert literal.is_at(data, start, end) == data.startswith(wanted, start, end)
        assert literal.find(data, start, end) == data.find(wanted, start, end)
        assert literal.rfind(data, start, end) == data.rfind(wanted, start, end)


def test_two_stretches_are_the_same_unless_any_byte_differs():
    for _, data, start, end in cases(500):
        other = b"xyz" + data[start:end]
        assert scan.same(data, start, other, 3, end - start)
        for at in range(3, len(other)):
            assert not scan.same(data, start, other[:at] + b"?" + other[at + 1 :], 3, end - start)


def test_the_checksum_is_adlers():
    for data in [b"\xff" * size for size in (0, 255, 256, 257, 6000)] + [data for _, data, _, _ in cases(200)]:
        assert scan.checksum(b"<" + data + b">", 1, len(data) + 1) == zlib.adler32(data)


@pytest.mark.parametrize(
    ("digits", "value"),
    [(b"0", 0), (b"007", 7), (b"9" * 18, 10**18 - 1), (b"9" * 20, 10**20 - 1)]
    + [(text, -1) for text in (b"", b"-1", b"1 ", b"1_0", b"1:", b"/1", b"\xb2")],
)
def test_a_whole_number_is_ascii_digits_and_nothing_else(digits, value):
    assert scan.whole_number(b"9" + digits + b"9", 1, len(digits) + 1) == value


def test_a_decimal_number_is_the_same_float_that_float_gives():
    chance = random.Random(2)
    for _ in range(20_000):
        whole, fraction = (str(chance.randrange(10**size)).zfill(size) for size in chance.choices(range(1, 12), k=2))
        text = chance.choice([whole, f"{whole}.{fraction}", f"{whole}.{fraction}e-05", f"{whole}e+2"])
        assert scan.decimal_number(f"1{text}1".encode(), 1, len(text) + 1) == float(text)


def test_a_memo_tells_apart_keys_that_differ_only_in_the_middle_or_in_length():
    keys = ["", "\0", "a", "a\0", "a" * 8, "a" * 9, "a" * 10] + [f"{'x' * 8}{at:09}{'y' * 8}" for at in range(2000)]
    memo = Memo(len(keys))
    for at, key in enumerate(keys):
        assert memo.get(key.encode(), 0, len(key)) is None
        memo.put(key, at)

    assert [memo.get(f" {key} ".encode(), 1, len(key) + 1) for key in keys * 2] == [*range(len(keys))] * 2


def test_a_full_memo_starts_anew():
    memo = Memo(2)
    for key in "abc":
        memo.put(key, key)
        assert memo.get(key.encode(), 0, 1) == key

    assert [memo.get(b"abc", at, at + 1) for at in range(3)] == [None, None, "c"]


@given(st.text("abc m", max_size=30), st.integers(0, 8), st.integers(0, 30))
def test_literals_are_found_where_bytes_finds_them(text, start, length):
    wanted, data = ("ab", "ac m", "acb", "m m m m m "), text.encode()
    end = min(len(data), start + length)
    start = min(start, end)

    assert scan.Literals(wanted).any_in(data, start, end) == any(each in text[start:end] for each in wanted)
    assert scan.Literals(wanted).size_at(data, start, end) == sum(
        len(e) for e in wanted if text.startswith(e, start, end)
    )
