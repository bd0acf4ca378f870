"""While the database is away, a real Alertmanager keeps the open incidents firing."""

import json
import time

import pytest
import requests

from graphvigil.runtime.dates import parse_time
from graphvigil.stream.delivery.prolonging import prolong
from graphvigil.stream.events.times import format_time
from graphvigil.stream.settings.subscriptions import AlertmanagerSettings
from tests.support.inputs.events import triangle
from tests.support.programs.monitoring import alertmanager
from tests.support.running import eventually, get, in_process, watching, write_lines

pytestmark = pytest.mark.slow


def ends(url):
    """When each active alert will lapse, by its incident."""
    alerts = json.loads(get(f"{url}/api/v2/alerts")[1])
    return {alert["labels"]["incident"]: parse_time(alert["endsAt"]) for alert in alerts}


def test_an_incident_fires_through_an_outage_and_then_resolves(postgres, tmp_path):
    with alertmanager(tmp_path) as url:
        pager = {"alertmanager": {"url": url, "resend": "10s"}}
        settings = watching(tmp_path, triangle("t"), pager=pager)
        with in_process(tmp_path, state=postgres.state(), **settings) as (service, alerts):
            eventually(lambda: alerts and alerts[0].incident in ends(url))
            postgres.stop()
            try:
                eventually(lambda: not service.ready)
                last = ends(url)[incident := alerts[0].incident]
                eventually(lambda: ends(url)[incident] > last + 10)
            finally:
                postgres.start()
            write_lines(tmp_path / "events.jsonl", triangle("t", "remove_edge"))
            eventually(lambda: incident not in ends(url))


def test_only_a_subscriptions_own_alerts_that_are_about_to_lapse_are_prolonged(tmp_path):
    now, ours = time.time(), {"alertname": "graphvigil", "team": "fraud"}
    held = {
        "lapsing": (ours, 3600),
        "reminded": (ours, 3 * 3600),
        "resolved": (ours, -5),
        "of another team": (ours | {"team": "soc"}, 3600),
        "of another program": (ours | {"alertname": "disk"}, 3600),
    }
    body = [
        {
            "labels": labels | {"incident": name},
            "startsAt": format_time(now - 60),
            "endsAt": format_time(now + left),
        }
        for name, (labels, left) in held.items()
    ]
    with alertmanager(tmp_path) as url, requests.Session() as session:
        session.trust_env = False
        session.post(f"{url}/api/v2/alerts", json=body).raise_for_status()
        before = ends(url)
        prolong(url, AlertmanagerSettings(url=url, labels={"team": "fraud"}, resend="1h"))
        after = ends(url)
    assert after.pop("lapsing") > before.pop("lapsing") + 2 * 3600
    assert (after, len(after)) == (before, 3)
