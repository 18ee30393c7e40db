"""The maintainers' script, on a tiny repository that is laid out like the datasystem's."""

import sys

import pytest

from support.monitoring import ROOT, tool

SCRIPT = [sys.executable, ROOT / "benchmarks/upstream_gaps.py"]
KNOWN = {
    "src/datasystem/common/log/access_point.def": (
        "ACCESS_RECORDER_KEY_DEF(DS_POSIX_GET, ACCESS)\nACCESS_RECORDER_KEY_DEF(DS_ETCD_PUT, REQUEST_OUT)\n"
    ),
    "include/datasystem/utils/status.h": "enum { K_OK = 0, K_RPC_UNAVAILABLE = 1002 };",
    "src/datasystem/common/util/status_code.def": (
        'STATUS_CODE_DEF(K_OK, "OK")\nSTATUS_CODE_DEF(K_RPC_UNAVAILABLE, "RPC unavailable")\n'
    ),
    "src/datasystem/common/log/latency_phase.cpp": 'names = { "client.rpc.get" };',
    "src/datasystem/worker/known.cpp": """
        void Answer() {
            // LOG(INFO) << "A comment cost " << ms << "ms";
            LOG(INFO) << "Nothing is timed here; " << count;
            PLOG_IF_OR_VLOG(INFO, slow, 1, FormatString("Create done, cost: %.3fms, %s", ms, timeCost.GetInfo()));
        }
    """,
}
LATER = {
    "src/datasystem/common/log/access_point.def": "ACCESS_RECORDER_KEY_DEF(DS_TELEPORT, ACCESS)\n",
    "include/datasystem/utils/status.h": "enum { K_RPC_UNAVAILABLE = 1002, K_ECLIPSE = 777 };",
    "src/datasystem/common/util/status_code.def": (
        'STATUS_CODE_DEF(K_ECLIPSE, "Eclipse")\nSTATUS_CODE_DEF(K_RPC_UNAVAILABLE, "Nobody home")\n'
    ),
    "src/datasystem/common/log/latency_phase.cpp": 'names = { "client.rpc.teleport" };',
    "src/datasystem/worker/later.cpp": """
constexpr char TAG[] = "[Beam]";
void LogStep(const char *step, int us)
{
    SLOW_LOG(INFO) << TAG << " " << step << " over, n=" << us;
}
void Work()
{
    LogStep("Lift", 1);
    std::stringstream text;
    text << "Landing took " << timer.ElapsedMilliSecond() << " ms";
    LOG(WARNING) << text.str() << AppendSrcDstForLog(local, remote);
    VLOG(level) << FormatString("Create done, "
                                "price: %.1fms, rc: %s", ms, rc.ToString());
}
""",
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasystem")
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    tool(*git, "init", "--initial-branch=master")
    for files, tags in ((KNOWN, ["v0.7.0", "v0.8.1.rc17"]), (LATER, ["v0.9.0", "v0.9.0.rc2", "v0.9.0.rc10"])):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        tool(*git, "add", ".")
        tool(*git, "commit", "--message=release")
        for tag in tags:
            tool(*git, "tag", tag)
    return root


def test_a_release_that_kvwatch_knows_has_no_gaps(checkout):
    assert tool(*SCRIPT, checkout, "v0.8.1.rc17") == "v0.8.1.rc17: 0 gaps\n"


def test_each_kind_of_gap_is_listed_with_its_releases(checkout):
    lines = tool(*SCRIPT, checkout, status=1).splitlines()

    assert lines[:-5:2] == [
        "latencySummary key: client.rpc.teleport",
        "message: Create done, price: 7.0ms, rc: code: [OK], msg: []",
        "message: Landing took 7 ms, src=10.0.0.1:31501, dst=10.0.0.2:31501",
        "message: [Beam] Lift over, n=7",
        "operation: DS_TELEPORT",
        'status: 1002 K_RPC_UNAVAILABLE "Nobody home"',
        'status: 777 K_ECLIPSE "Eclipse"',
    ]
    assert lines[5] == "    in v0.9.0.rc2 to master; src/datasystem/worker/later.cpp:12"
    assert lines[-5:-3] == ["v0.8.1.rc17: 0 gaps", "v0.9.0.rc2: 7 gaps"]


def test_a_directory_that_is_no_repository_is_refused(tmp_path):
    assert "not a git repository" in tool(*SCRIPT, tmp_path, status=1)
