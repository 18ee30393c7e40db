"""However the same logs are held, they give the same requests as the pure core does on the clean files."""

import bz2
import gzip
import io
import lzma
import os
import random
import re
import tarfile
import zipfile

import pytest

from kvwatch.offline import archives, blocks, chunks, inputs
from kvwatch.offline.findings import warnings
from support.offline import RECORD, analysed, in_order, info, sdk_get
from support.processes import json_lines


def tar(files, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def each_file(change):
    return lambda files: {name: change(data) for name, data in files.items()}


def merged(files):
    return b"".join(files.values())


def shuffled(files):
    records = RECORD.split(merged(files))
    random.Random(1).shuffle(records)
    return b"".join(records)


def grepped(template):
    def grep(files):
        lines = []
        for name, data in files.items():
            lines.append(b"=== grep -rn . logs ===\n")
            for number, line in enumerate(data.splitlines(keepends=True), start=95):
                lines.append(template.format(name=name, number=number).encode() + line)
            lines.append(b"--\n")
        return {"extract": b"".join(lines)}

    return grep


def with_first_lines_again(files):
    first_lines = [each.partition(b"\n")[0].rstrip() + b"\n" for each in RECORD.split(merged(files))]
    return {"a-grep": b"".join(first_lines), **files}


FORMS = {
    "meaningless names": lambda files: {f"x{number}": data for number, data in enumerate(files.values())},
    "one merged file": lambda files: {"all.log": merged(files)},
    "records shuffled": lambda files: {"all.log": shuffled(files)},
    "everything twice in one file": lambda files: {"all.log": merged(files) * 2},
    "plain and gzip twins": lambda files: files | {f"{name}.gz": gzip.compress(data) for name, data in files.items()},
    "first lines saved again": with_first_lines_again,
    "gzip without its suffix": each_file(gzip.compress),
    "concatenated gzips": lambda files: {"all.gz": b"".join(map(gzip.compress, files.values())) + b"\0" * 99},
    "bzip2": each_file(bz2.compress),
    "xz": each_file(lzma.compress),
    "tar": lambda files: {"logs.tar": tar(files)},
    "a tar named gz": lambda files: {"logs.gz": tar(files)},
    "a gzipped tar named gz": lambda files: {"logs.gz": tar(files, "w:gz")},
    "long names in a tar": lambda files: {"t": tar({"d" * 300 + name: data for name, data in files.items()})},
    "concatenated tars": lambda files: {"t": b"".join(tar({name: data}) for name, data in files.items())},
    "zip": lambda files: {"logs.zip": zipped(files)},
    "zip by lzma": lambda files: {"logs.zip": zipped(files, zipfile.ZIP_LZMA)},
    "gzips in a zip in a tar.gz": lambda files: {"t": tar({"z": zipped(each_file(gzip.compress)(files))}, "w:gz")},
    "a tar.gz in a zip": lambda files: {"z": zipped({"t.tgz": tar(files, "w:gz")})},
    "grep -r": grepped("{name}:"),
    "grep -n": grepped("{number}:"),
    "grep -rn": grepped("C:/日志/{name}:{number}:"),
    "grep in colour": grepped("\x1b[35m\x1b[K{name}\x1b[m\x1b[K\x1b[36m\x1b[K:\x1b[m\x1b[K"),
    "a container runtime's prefix": grepped("2026-12-25T05:58:14.{number:09}Z stdout F "),
    "CRLF": each_file(lambda data: data.replace(b"\n", b"\r\n")),
    "CRLF converted twice": each_file(lambda data: data.replace(b"\n", b"\r\r\n")),
    "CR": each_file(lambda data: data.replace(b"\n", b"\r")),
    "BOMs, then merged": lambda files: {"all": merged(each_file(lambda data: b"\xef\xbb\xbf" + data)(files))},
    "UTF-16": each_file(lambda data: data.decode().replace("\n", "\r\n").encode("utf-16")),
    "UTF-16BE without a mark": each_file(lambda data: data.decode().encode("utf-16-be")),
    "UTF-16 in a zip": lambda files: {"z": zipped(each_file(lambda data: data.decode().encode("utf-16"))(files))},
    "pasted from mail": each_file(lambda data: data.replace(b"  ", " \xa0".encode())),
    "every space a no-break space": each_file(lambda data: data.replace(b" ", "\xa0".encode())),
    "no space before a status": each_file(lambda data: re.sub(rb"\| (\d+ \| DS_)", rb"|\1", data)),
    "two spaces before a status": each_file(lambda data: re.sub(rb"\| (\d+ \| DS_)", rb"|  \1", data)),
    "no spaces around bars": each_file(lambda data: re.sub(rb" *\| *", b"|", data)),
    "runs of spaces made one": each_file(lambda data: re.sub(rb"\|  +", b"| ", data)),
    "pasted beside the original": lambda files: files | {"pasted": re.sub(rb"\| +", b"|", merged(files))},
    "a space for the T": each_file(lambda data: data.replace(b"-25T", b"-25 ")),
    "no last newline": each_file(lambda data: data.removesuffix(b"\n")),
    "trailing spaces trimmed": each_file(lambda data: data.replace(b" \n", b"\n")),
    "holes of NULs": each_file(lambda data: b"\0" * 700 + data.replace(b"\n2026", b"\n\0\0\0" + b"2026", 9)),
    "beside an earlier report": lambda files: (
        files | {"r.html": b"<!doctype html>" + merged(files).replace(b"| app-", b"| &app-")}
    ),
}


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_requests_of_the_clean_files(form, clean, expected, tmp_path):
    requests, survey = analysed(write(tmp_path, FORMS[form](clean)))

    assert requests == expected
    assert [file.name for file in survey.files if file.problem] == []
    assert survey.malformed == survey.torn == 0


@pytest.mark.parametrize("form", ["one merged file", "grep -rn", "CRLF", "UTF-16", "concatenated tars"])
@pytest.mark.parametrize("size_bytes", [513, 4099])
def test_results_do_not_depend_on_where_the_bytes_are_cut(form, size_bytes, clean, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "CHUNK_BYTES", size_bytes)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", size_bytes)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size_bytes)
    monkeypatch.setattr(inputs, "RANGE_BYTES", 5 * size_bytes)

    requests, survey = analysed(write(tmp_path, FORMS[form](clean)))

    assert requests == expected
    assert (survey.records, survey.duplicates) == (len(RECORD.findall(merged(clean))), 0)


def test_children_that_share_a_file_give_the_same_requests(clean, expected, tmp_path, monkeypatch, forked):
    monkeypatch.setattr(inputs, "RANGE_BYTES", 20_000)

    requests, survey = analysed(write(tmp_path, {"all.log": shuffled(clean)}))

    assert requests == expected
    assert [file.size_bytes for file in survey.files] == [len(merged(clean))]


@pytest.mark.parametrize("pack", [merged, zipped, lambda files: tar(files, "w:gz")], ids=["text", "zip", "tar.gz"])
def test_standard_input_takes_text_and_archives(pack, clean, expected):
    text = pack(clean).decode("latin-1")

    assert in_order(json_lines("traces", "--slow", "3ms", input=text, encoding="latin-1")) == expected


def test_a_half_written_gzip_gives_its_whole_lines_and_says_so(clean, expected, tmp_path):
    packed = gzip.compress(merged(clean))
    write(tmp_path, {"cut/all.log.gz": packed[: len(packed) // 2], "whole/all.log": merged(clean)})

    alone, survey = analysed(tmp_path / "cut")
    beside_its_twin, _ = analysed(tmp_path)

    assert 0 < len(alone) < len(expected)
    assert (survey.files[0].problem, survey.malformed, survey.changed) == ("is cut short", 0, {})
    assert beside_its_twin == expected


def test_a_damaged_archive_does_not_cost_the_other_files(clean, expected, tmp_path):
    junk = random.Random(2).randbytes(5000)
    damaged = {
        "a.zip": zipped(clean)[:9000],
        "b.tar": tar(clean)[:20_000],
        "c.gz": b"\x1f\x8b\x08\0" + junk,
        "d.tar": tar({"first": b"", "second": b""}).replace(b"second", b"broken"),
        "e.zst": b"\x28\xb5\x2f\xfd" + junk,
    }

    requests, survey = analysed(write(tmp_path, clean | damaged))

    assert requests == expected
    assert {os.path.basename(file.name.partition("!")[0]) for file in survey.files if file.problem} == set(damaged)


def test_member_names_never_reach_the_file_system(clean, expected, tmp_path):
    target = tmp_path / "target"
    names = {f"../../..{target}/{number}": data for number, data in enumerate(clean.values())}
    write(tmp_path, {"in/a.tar": tar(names), "in/b.zip": zipped(names)})

    assert analysed(tmp_path / "in")[0] == expected
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "b.zip", "in"]


def test_links_loops_and_pipes_in_a_directory_do_no_harm(clean, expected, tmp_path):
    write(tmp_path, clean)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "node-0" / "up").symlink_to("..")  # with two such links, a naive ** doubles its work at each level
    (tmp_path / "node-0" / "up-again").symlink_to("..")
    (tmp_path / "dangling").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / os.fsdecode(b"\xd6\xd0\xce\xc4")).write_text("a name that is not UTF-8")

    requests, survey = analysed(tmp_path, tmp_path / "node-*" / "**" / "*.log", tmp_path / "**" / "*")

    assert requests == expected
    assert survey.duplicates == 0
    assert all(file.name.encode() for file in survey.files)


@pytest.mark.parametrize("key", ["a\xa0b", "a:\xa0b", "\xa0"])
@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_a_no_break_space_in_a_key_is_part_of_the_key(key, space, tmp_path):
    (tmp_path / "log").write_text(sdk_get(0, "t", key=key).replace(" ", space))

    assert [request["key"] for request in analysed(tmp_path)[0]] == [key]


@pytest.mark.parametrize(("old", "new"), [(".000000 |", ".000 |"), ("| 1000 |", "| 1,000 |"), ("| 0 |", "| OK |")])
def test_an_access_record_that_cannot_be_put_right_is_warned_of(old, new, tmp_path):
    (tmp_path / "log").write_text(info(0, "a", "hello") + sdk_get(1, "b").replace(old, new) + sdk_get(2, "c"))

    requests, survey = analysed(tmp_path)

    assert [request["trace_id"] for request in requests] == ["c"]
    assert [warning.en.partition(".")[0] for warning in warnings(survey)] == ["Records that are malformed or torn: 1"]


def test_a_message_of_the_access_recorder_is_no_access_record(tmp_path):
    (tmp_path / "log").write_text(info(0, "a", "Flushed").replace("worker.cpp", "access_recorder.cpp"))

    _, survey = analysed(tmp_path)

    assert (survey.files[0].roles, survey.malformed) == ({"info": 1}, 0)
