"""The three sources of an option: what is typed, the environment, and the TOML file."""

import json

import pytest

from kvwatch.cli import main
from kvwatch.serve import daemon
from support.offline import Cli, sdk_get


@pytest.fixture
def cli(capsys):
    return Cli(capsys)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").write_text(sdk_get(1, "a", 100) + sdk_get(2, "b", 9000))
    return tmp_path / "log"


@pytest.fixture
def config(tmp_path):
    def write(content):
        (tmp_path / "kvwatch.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return "--config", tmp_path / "kvwatch.toml"

    return write


@pytest.mark.parametrize("command", ["traces", "top", "stats", "freq", "incidents", "show a"])
def test_a_typed_state_directory_beats_paths_from_elsewhere(cli, log, config, tmp_path, monkeypatch, command):
    typed = *command.split(), "--state-dir", tmp_path / "state"

    assert "no kvwatch state in" in cli.refusal(*typed, *config(f'paths = ["{log}"]'), status=1)
    monkeypatch.setenv("KVWATCH_PATHS", str(log))
    assert "no kvwatch state in" in cli.refusal(*typed, status=1)


def test_a_state_directory_in_the_environment_beats_paths_in_the_file_only(cli, log, config, tmp_path, monkeypatch):
    monkeypatch.setenv("KVWATCH_STATE_DIR", str(tmp_path / "state"))

    assert "no kvwatch state in" in cli.refusal("traces", *config(f'paths = ["{log}"]'), status=1)
    assert len(cli.json("traces", log)) == 2


def test_a_typed_form_beats_one_from_elsewhere(cli, log, config, monkeypatch):
    monkeypatch.setenv("KVWATCH_CSV", "1")

    assert cli.text("stats", log, *config("json = true")).startswith("side,op,")
    assert json.loads(cli.text("stats", log, "--json"))["count"] == 2


def test_typed_log_bins_beat_a_width_in_the_file(cli, log, config):
    widths = {
        typed: {row["to_us"] - row["from_us"] for row in cli.json("freq", log, typed, *config('bin_width = "3ms"'))}
        for typed in ("--log", "--linear")
    }

    assert widths["--linear"] == {3000}
    assert len(widths["--log"]) > 1


def test_a_typed_password_beats_a_password_file_in_the_environment(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(daemon, "run_daemon", lambda settings, *rest: started.append(settings))
    (tmp_path / "password").write_text("from the file")
    monkeypatch.setenv("KVWATCH_PASSWORD_FILE", str(tmp_path / "password"))

    assert main.run(["run", "logs", "--password", "typed"]) == 0
    assert started[0].password == "typed"


def test_a_wrong_value_that_nobody_typed_says_where_it_came_from(cli, log, config, monkeypatch):
    assert "comes from the configuration file" in cli.refusal("stats", log, *config('every = "soon"'))
    monkeypatch.setenv("KVWATCH_EVERY", "soon")
    assert "comes from KVWATCH_EVERY" in cli.refusal("stats", log)
    assert "comes from" not in cli.refusal("stats", log, "--every", "soon")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_read(cli, log, config, encoding):
    assert len(cli.json("traces", log, *config("# 一个\r\nlimit = 1\r\n".encode(encoding)))) == 1


BAD_FILES = {
    "deep lists": ("op = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    "deep tables": ("op = " + "{a=" * 5000 + "1" + "}" * 5000, "nested too deeply"),
    "deep key": ("a." * 100_000 + "a = 1", "nested too deeply"),
    "deep inline key": ("op = {" + "a." * 100_000 + "a = 1}", "nested too deeply"),
    "large": ("#" * (2 << 20), "larger than 1 MiB"),
    "gbk": ("# 配置\n".encode("gbk"), "save it as UTF-8"),
    "list in a list": ('op = [["get"]]', "'op' takes a plain list"),
    "table for a value": ("[traces.limit]\nn = 1", "'limit' takes one value"),
    "switch for a value": ("password = false", "takes a value, not true or false"),
    "twice": ("top-n = 1\ntop_n = 2", "given twice"),
    "nul": ('state_dir = "a\\u0000"', "NUL"),
    "unknown command": ("[reprot]\ntop_n = 1", "[reprot] is not a command; did you mean 'report'?"),
    "another command's option": ("[report]\nlimit = 1", "'limit' is not an option of report"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_one_line_that_names_the_cause(cli, log, config, content, cause):
    (line,) = cli.refusal("traces", log, *config(content)).splitlines()

    assert cause in line


@pytest.mark.parametrize("typed", [["--config"], ["--config", ""], ["--config=", "--json"]])
def test_an_empty_config_option_is_refused(cli, log, typed):
    assert "--config needs a file" in cli.refusal("traces", log, *typed)
