import os

from tests.support.crashes import failovers
from tests.support.crashes.faults import soak
from tests.support.outside import unavailable
from tests.support.programs.broker import Broker, missing_program


def test_nothing_is_lost_or_doubled_by_kills_and_outages(location, tmp_path):
    """`make soak` runs this with KILLS=200."""
    if missing := missing_program():
        unavailable(f"{missing} is not installed")
    (tmp_path / "kafka").mkdir()
    own, kills = Broker(tmp_path / "kafka").start(), int(os.environ.get("KILLS", "11"))
    try:
        steps = soak(
            own, tmp_path, kills, restart_broker=lambda: (own.stop(), own.start()), state=location
        )
    finally:
        own.stop()
    print(dict(steps))
    assert len(steps) >= 7
    assert steps["backfill"]


def test_nothing_is_lost_or_doubled_as_three_services_fail_in_turn(broker, postgres, tmp_path):
    """`make soak` runs this with KILLS=200."""
    done = failovers.soak(broker, postgres, tmp_path, int(os.environ.get("KILLS", "8")))
    print(dict(done))
    assert done["epochs with commits"] > 1
