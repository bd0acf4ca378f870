import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.broker import Broker, missing_program
from tests.support.outside import program, unavailable

# Seeded by default. EXAMPLES=2000 searches further, with fresh seeds.
settings.register_profile(
    "project",
    deadline=None,
    database=None,
    derandomize="EXAMPLES" not in os.environ,
    max_examples=int(os.environ.get("EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("project")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := missing_program():
        unavailable(f"{missing} is not installed")
    program("openssl")
    running = Broker(tmp_path_factory.mktemp("kafka"), secure=True).start()
    yield running
    running.stop()
