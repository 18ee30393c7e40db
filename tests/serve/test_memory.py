import gc
import weakref

import pytest

from kvwatch.serve.memory import PageThread
from support.pages import rendered, request, stats_of


class Offsets(dict):
    """Unlike a plain dictionary, it can be watched."""


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_what_a_page_was_made_from_is_freed_with_its_job(no_collector):
    def make_page():
        offsets_us = Offsets()
        return rendered(stats_of([request(60_000, 0)]), offsets_us=offsets_us), weakref.ref(offsets_us)

    _, left_behind = make_page()
    assert left_behind() is not None

    with PageThread("pages") as thread:
        page, watched = thread.submit(make_page).result()

    assert page and watched() is None
