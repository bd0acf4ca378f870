import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.outside import program, unavailable
from tests.support.programs.broker import Broker, missing_program
from tests.support.programs.jars import REGISTRY
from tests.support.programs.postgres import Postgres, programs
from tests.support.programs.registry import Registry

pytest.register_assert_rewrite("tests.support.crashes")  # so that a failed soak shows its values

# Seeded by default. EXAMPLES=2000 searches further, with fresh seeds.
settings.register_profile(
    "project",
    deadline=None,
    database=None,
    derandomize="EXAMPLES" not in os.environ,
    max_examples=int(os.environ.get("EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("project"), max_examples=20)
settings.load_profile("project")


OUTSIDE = {"broker", "postgres", "registry"}
"""The fixtures that start an outside program."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no worker is left alone with one at the end."""
    for item in items:
        if item.nodeid.startswith("tests/acceptance/") or OUTSIDE & set(
            getattr(item, "fixturenames", ())
        ):
            item.add_marker("slow")
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish():
    """As in the program, the garbage collector is spared the libraries' many objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := missing_program():
        unavailable(f"{missing} is not installed")
    program("openssl")
    running = Broker(tmp_path_factory.mktemp("kafka"), secure=True).start()
    yield running
    running.stop()


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    if missing := missing_program(REGISTRY):
        unavailable(f"{missing} is not installed")
    running = Registry(tmp_path_factory.mktemp("registry")).start()
    yield running
    running.stop()


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        unavailable("PostgreSQL is not installed")
    running = Postgres()
    yield running
    running.close()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """The setting `state`, for a test that is to pass on both databases."""
    if request.param == "sqlite":
        return tmp_path / "state"
    return request.getfixturevalue("postgres").state()
