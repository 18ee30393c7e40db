import pytest

from kvwatch.cli import main
from kvwatch.serve import daemon


@pytest.fixture
def settings_for(monkeypatch, tmp_path):
    def parse(*arguments, config=None):
        started = []
        monkeypatch.setattr(daemon, "run_daemon", lambda settings, *rest: started.append(settings))
        if config is not None:
            (tmp_path / "kvwatch.toml").write_text(config)
            arguments += ("--config", str(tmp_path / "kvwatch.toml"))
        status = main.run(["run", *arguments])
        return started[0] if started else status

    return parse


def test_the_defaults_are_the_documented_ones(settings_for, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    settings = settings_for("logs")

    assert (settings.host, settings.port, settings.slow.bare_us, settings.ttl_s) == ("127.0.0.1", 9788, 5000, 60)
    assert (settings.max_memory_bytes, settings.keep_s, settings.keep_bytes) == (400 * 2**20, 7 * 86_400, 10**9)
    assert settings.snapshot_dir == tmp_path / "kvwatch" / "snapshots"


def test_a_service_warns_of_a_second_value_and_uses_it(settings_for, capsys):
    assert settings_for("logs", "--ttl", "5s", "--ttl", "7s").ttl_s == 7
    assert '"option": "--ttl"' in capsys.readouterr().err


def test_a_flag_beats_the_environment_which_beats_the_file(settings_for, monkeypatch):
    monkeypatch.setenv("KVWATCH_SLOW", "2ms")
    monkeypatch.setenv("KVWATCH_TTL", "2s")
    config = 'slow = "3ms"\nttl = "3s"\ntop-n = 3\n[run]\npaths = ["a b", "c"]\nfrom_start = true\n'

    settings = settings_for("--slow", "500us", config=config)

    assert (settings.slow.bare_us, settings.ttl_s, settings.top_n) == (500, 2, 3)
    assert (settings.paths, settings.from_start) == (["a b", "c"], True)


@pytest.mark.parametrize(
    ("arguments", "config", "cause"),
    [
        (["--slow", "5"], None, "--slow: '5' is not a duration"),
        (["--ttl", "0s"], None, "--ttl: 0s is too small"),
        (["--listen", "9788"], None, "--listen: '9788' is not HOST:PORT"),
        (["--max-memory", "1MB"], None, "the least is 128MiB"),
        (["--top-n", "0"], None, "--top-n"),
        (["--worker-address", "somewhere"], None, "--worker-address"),
        (["--password-file", "/no/such/file"], None, "--password-file: cannot read"),
        (["--state-dir", ""], None, "'--state-dir': it is empty"),
        (["--otlp", "tempo:4317"], None, "--otlp: write it like"),
        (["--otlp", "http://tempo:port"], None, "--otlp: write it like"),
        (["--otlp", "http://tempo", "--otlp-header", "a=b\nc"], None, "--otlp-header"),
        (["--sloow", "5ms"], None, "--sloow"),
        ([], 'sloow = "5ms"', "did you mean 'slow'"),
        ([], "slow = ", "is not valid TOML"),
        ([], 'ttl = "soon"', "'soon' is not a duration"),
    ],
)
def test_a_bad_option_is_one_line_that_names_it(settings_for, capsys, arguments, config, cause):
    assert settings_for("logs", *arguments, config=config) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_count_may_be_written_as_a_whole_float(settings_for):
    assert settings_for("logs", config="top_n = 20.0").top_n == 20
    assert settings_for("logs", config="top_n = 20.5") == 2


@pytest.mark.parametrize("typed", ["http://me:p%40ss@tempo:4318/otlp", "http://me:p%40ss@tempo:4318/otlp/v1/traces/"])
def test_an_otlp_url_gets_its_path_and_its_password_stays_out_of_the_log(settings_for, typed):
    settings = settings_for("logs", "--otlp", typed)

    assert settings.otlp.url == "http://tempo:4318/otlp/v1/traces"
    assert settings.otlp.headers == {"authorization": "Basic bWU6cEBzcw=="}
    assert "bWU6" not in repr(settings)
