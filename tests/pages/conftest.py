import pytest

from tests.browser import CHROMIUM, Browser


def _opened(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    opened = Browser(tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    yield from _opened(tmp_path_factory)


@pytest.fixture
def second_browser(tmp_path_factory):
    """One for each test, which may leave it on a page that asks before it is left."""
    yield from _opened(tmp_path_factory)
