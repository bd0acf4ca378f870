"""Silences, groups and storms, on a clock that a test moves."""

import random
import re
import time
from collections import defaultdict
from contextlib import contextmanager

import pytest

from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.receivers.base import Receiver, RefusedError
from graphvigil.stream.delivery.subscriber import Subscriber
from graphvigil.stream.delivery.worker import Timer
from graphvigil.stream.settings.subscriptions import Subscription
from graphvigil.stream.state import outbox, requests
from graphvigil.stream.state.triage import silences
from tests.support.durable import NOW, Durable
from tests.support.oncall import links, rule, unlinks
from tests.support.running import eventually

RULES = [rule("x"), rule("y", tags="net"), rule("z", severity="critical")]
GROUP = {"wait": "30m", "every": "5h"}
HOUR = 3600


class Desk(Timer, Receiver):
    """A state, and one subscription's worker on it. It is that worker's clock and receiver."""

    def __init__(self, durable):
        self.durable, self.store, self.time = durable, durable.store, time.time()
        self.sent, self.refusing, self.worker = [], False, None
        outbox.keep_readers(self.store, ["s"])

    def now(self):
        return self.time

    wall = now

    def deliver(self, alert):
        if self.refusing:
            raise RefusedError("no")
        self.sent.append(alert)

    def start(self, **options):
        self.stop()
        given = Subscription(name="s", file="unused", **options)
        self.worker = Subscriber(self.store, "s", "s", given, self, bool, self, given.pacing)
        self.worker.start(None)
        eventually(lambda: not self.worker.busy)

    def stop(self):
        if self.worker:
            self.worker.stop()
            self.worker.join(60)

    def commit(self, events):
        self.durable.feed(events)
        self.durable.driver.flush(NOW, idle=True)
        return self.durable.commit()

    def after(self, *steps):
        """Takes events, or seconds to let pass. Returns the messages that have come."""
        start = len(self.sent)
        for step in steps or [0]:
            if isinstance(step, list):
                self.commit(step)
            else:
                self.time += step
            self.worker.wake()
            eventually(lambda: not self.worker.busy)
        self.worker.wake()
        eventually(lambda: not self.worker.busy)
        assert self.worker._thread.is_alive()
        return [f"{alert.status} {''.join(alert.nodes)}" for alert in self.sent[start:]]

    def silence(self, seconds=HOUR, detector=None, node=None, tag=None, later=0):
        span = self.time + later, self.time + later + seconds
        return silences.add(self.store, silences.Silence(0, detector, node, tag, *span, "", "why"))


@pytest.fixture
def desk(location, monkeypatch):
    with Durable(location, Settings(detectors=RULES)) as durable:
        monkeypatch.setattr(outbox, "time", type("Clock", (), {"time": lambda: desk.time}))
        desk = Desk(durable)
        yield desk
        desk.stop()


@pytest.mark.parametrize(
    ("named", "passing"),
    [
        ({"detector": "x"}, ["ef"]),
        ({"node": "c"}, ["ab", "ef"]),
        ({"tag": "net"}, ["ab", "cd"]),
        ({"detector": "y", "node": "c"}, ["ab", "cd", "ef"]),
    ],
)
def test_a_silence_holds_back_what_it_names_until_it_ends(desk, named, passing):
    desk.silence(**named)
    desk.start()
    sent = desk.after(links("x", "ab"), links("x", "cd"), links("y", "ef"))
    assert sent == [f"firing {nodes}" for nodes in passing]
    desk.start()
    assert sorted(sent + desk.after(HOUR, HOUR)) == ["firing ab", "firing cd", "firing ef"]


def test_what_a_silence_hides_and_what_it_does_not(desk):
    desk.start()
    desk.silence(detector="x", later=HOUR)
    assert desk.after(links("x", "ab"), links("x", "uv"), HOUR) == ["firing ab", "firing uv"]
    steps = links("x", "cd"), unlinks("cd"), links("x", "ef"), links("x", "fg"), links("x", "vw")
    assert desk.after(*steps, unlinks("ab")) == ["resolved ab"]
    assert desk.after(HOUR) == ["firing efg", "updated uvw"]


def test_a_worker_that_was_down_goes_by_the_time_of_each_alert(desk):
    desk.commit(links("x", "ab") + links("x", "cd"))
    desk.commit(unlinks("ab"))
    desk.silence(detector="x", later=1)
    desk.time += 10
    desk.commit(links("x", "ef") + links("x", "gh"))
    desk.commit(unlinks("ef"))
    desk.time += HOUR
    desk.commit(unlinks("gh"))
    desk.start()
    told = sorted(f"{alert.status} {''.join(alert.nodes)}" for alert in desk.sent)
    assert told == ["firing ab", "firing cd", "firing gh", "resolved ab", "resolved gh"]


def test_a_group_is_one_message_an_episode_and_outlives_a_restart(desk):
    desk.start(group=GROUP)
    assert desk.after(links("x", "ab"), links("x", "cd"), links("y", "bc")) == []
    desk.start(group=GROUP)
    assert (desk.worker.waiting, desk.after(HOUR)) == (3, ["firing abcd"])
    assert desk.after(links("y", "ce"), HOUR) == []
    assert desk.after(4 * HOUR) == ["updated abcde"]
    assert desk.after(links("z", "af"), HOUR) == ["updated abcdef"]  # more severe, so sooner
    desk.start(group=GROUP)
    assert desk.after(unlinks("ab", "cd"), 9 * HOUR) == []
    assert desk.after(unlinks("bc", "ce", "af"), HOUR) == ["resolved abcdef"]
    first, _, worse, _ = desk.sent
    assert first.summary.endswith("The episode has 3 incidents: 2 of x, 1 of y.")
    assert (first.severity, first.tags, len(first.incidents)) == ("warning", ["net"], 3)
    assert (worse.severity, worse.detector) == ("critical", "z")
    assert (len({m.episode for m in desk.sent}), len({m.id for m in desk.sent})) == (1, 4)
    assert (desk.worker.waiting, desk.store.rows("SELECT * FROM held")) == (0, [])


def test_an_episode_that_is_over_within_the_wait_is_still_told(desk):
    desk.start(group=GROUP, statuses="firing")
    assert desk.after(links("x", "ab"), unlinks("ab"), HOUR) == ["firing ab"]
    assert "Back to normal" not in desk.sent[0].summary


def test_a_new_silence_takes_back_what_waits_in_a_group(desk):
    desk.start(group=GROUP)
    desk.after(links("x", "ab"), links("y", "bc"))
    desk.silence(10 * HOUR, detector="x")
    assert desk.after(HOUR) == ["firing bc"]
    assert desk.after(10 * HOUR) == ["updated abc"]


def test_a_refused_group_is_parked_and_comes_again_as_a_group(desk):
    desk.start(group=GROUP)
    desk.refusing = True
    desk.after(links("x", "ab"), links("y", "bc"), HOUR)
    desk.refusing = False
    assert len(outbox.parked(desk.store)) == 2
    requests._apply(desk.store, requests.Request("retry parked", 0, 10))
    assert (desk.after(9 * HOUR), outbox.parked(desk.store)) == (["updated abc"], [])


def test_what_waits_in_a_group_is_sent_when_grouping_is_turned_off(desk):
    desk.start(group=GROUP)
    desk.after(links("x", "ab"))
    desk.start()
    assert [alert.nodes for alert in desk.sent] == [["a", "b"]]


@pytest.mark.parametrize("group", [None, {"wait": "2s"}])
def test_a_thousand_incidents_in_a_minute_are_a_few_messages_that_say_so(desk, group):
    desk.start(storm=10, group=group)
    for second in range(0, 50, 5):
        desk.after(links("x", *((f"a{second}-{n}", f"b{second}-{n}") for n in range(100))), 5)
    desk.after(links("z", "ab"), 60)
    assert 2 <= len(desk.sent) <= 3
    assert sum(message.evidence["incident_count"] for message in desk.sent) == 1001
    assert all("A storm of alerts" in message.summary for message in desk.sent)
    assert (desk.sent[-1].severity, desk.sent[-1].incidents[0]["detector"]) == ("critical", "z")
    assert desk.after(60, links("x", "cd"), 3) == ["firing cd"]


def test_a_storm_begins_with_the_message_that_is_one_too_many(desk):
    desk.start(storm=2)
    steps = [step for pair in ("ab", "cd", "ef", "gh", "ij") for step in (links("x", pair), 1)]
    assert desk.after(*steps) == ["firing ab", "firing cd", "firing "]
    desk.start(storm=2)
    assert [alert.nodes for alert in desk.sent[3:]] == [["g", "h"], ["i", "j"]]


@pytest.mark.parametrize("seed", range(6))
def test_whatever_happens_each_page_that_opens_closes_and_none_is_missed(
    tmp_path, seed, monkeypatch
):
    draw, options = random.Random(seed), {"group": GROUP if seed % 3 else None}
    with Durable(tmp_path, Settings(detectors=RULES)) as durable, _stopping(Desk(durable)) as desk:
        monkeypatch.setattr(outbox, "time", type("Clock", (), {"time": lambda: desk.time}))
        desk.start(**options)
        live = []
        for _ in range(20):
            live.append(pair := draw.sample("abcdefghijklmnopqrst", 2))
            desk.commit(links(draw.choice("xyz"), pair))
            if draw.random() < 0.5:
                desk.commit(unlinks(live.pop(draw.randrange(len(live)))))
            if draw.random() < 0.3:
                desk.silence(node=draw.choice(draw.choice([pair, *live])))
            if draw.random() < 0.2:
                desk.start(**options)
            desk.after(draw.choice([1, HOUR / 3]))
        desk.after(9 * HOUR, 9 * HOUR)
        heard = {i["incident"] for m in desk.sent for i in m.incidents} | {
            m.incident for m in desk.sent
        }
        assert heard >= {i.name for d in durable.engine.detectors for i in d.incidents.open}
        desk.after(unlinks(*live), HOUR)
        assert not durable.store.rows("SELECT name FROM held UNION SELECT name FROM told")
    stories = defaultdict(str)
    for message in desk.sent:
        stories[message.episode if options["group"] else message.incident] += message.status[0]
    assert all(re.fullmatch("(fu*r)+", story) for story in stories.values()), stories


@contextmanager
def _stopping(desk):
    try:
        yield desk
    finally:
        desk.stop()
