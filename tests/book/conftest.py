"""`make test-book` runs these tests, and `make test` excludes them."""

from functools import partial

import pytest

from tests.book.browser import launch_chromium, open_offline_page


@pytest.fixture(scope="session")
def new_page():
    with launch_chromium() as browser:
        yield partial(open_offline_page, browser)


@pytest.fixture
def page(new_page):
    with new_page(viewport={"width": 1280, "height": 800}) as page:
        yield page
