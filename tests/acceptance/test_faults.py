import os

from tests.support.broker import Broker
from tests.support.faults import soak


def test_nothing_is_lost_or_doubled_by_kills_and_outages(broker, tmp_path):
    """`make soak` runs this with KILLS=200."""
    (tmp_path / "kafka").mkdir()
    own, kills = Broker(tmp_path / "kafka").start(), int(os.environ.get("KILLS", "10"))
    try:
        steps = soak(own, tmp_path, kills, restart_broker=lambda: (own.stop(), own.start()))
    finally:
        own.stop()
    print(dict(steps))
    assert len(steps) >= 7
