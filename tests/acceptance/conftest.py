import pytest

from tests.support.web import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running
