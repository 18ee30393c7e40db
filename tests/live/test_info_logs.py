"""A worker is blamed for time that no line explains only while its INFO log is being read."""

import os

import pytest

from support.driver import Driver
from support.lines import append, info, worker

INFO_LOG = "datasystem_worker.INFO.log"


@pytest.fixture
def logs(tmp_path):
    append(tmp_path, {INFO_LOG: info(0, "kvw-a", "Idle", trace=""), "access.log": worker(1000, 100, trace="quick")})
    return tmp_path


def culprit_of_a_slow_get(driver, logs):
    append(logs, {"access.log": worker(900_000_000, 9000, trace="slow")})
    return next(each.culprit for each in driver.finish() if each.trace_id == "slow")


def test_a_restart_does_not_forget_a_quiet_info_log(logs):
    saved = Driver(logs, ttl_s=2).wait(5).save()

    assert culprit_of_a_slow_get(Driver(logs, saved=saved), logs) == "kvw-a"


def test_a_start_from_the_end_knows_an_info_log_that_has_long_been_quiet(logs):
    os.utime(logs / INFO_LOG, (0, 0))

    assert culprit_of_a_slow_get(Driver(logs, from_start=False), logs) == "kvw-a"


def test_after_a_restart_without_the_info_log_nobody_is_named(logs):
    saved = Driver(logs, ttl_s=2).wait(5).save()

    assert culprit_of_a_slow_get(Driver(logs / "access.log", saved=saved), logs) is None


def test_once_the_info_log_is_gone_nobody_is_named(logs):
    driver = Driver(logs, ttl_s=2).wait(5)
    (logs / INFO_LOG).unlink()

    assert culprit_of_a_slow_get(driver.wait(40), logs) is None
