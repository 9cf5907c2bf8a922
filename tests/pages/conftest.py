import contextlib

import pytest

from tests.browser import CHROMIUM, Chromium, Tab


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with contextlib.closing(Chromium(tmp_path_factory.mktemp("profile"))) as opened:
        yield opened


@pytest.fixture(scope="session")
def browser(chromium):
    return Tab(chromium)


@pytest.fixture
def second_tab(chromium):
    """One for each test, which may leave it on a page that asks before it is left."""
    with contextlib.closing(Tab(chromium)) as tab:
        yield tab
