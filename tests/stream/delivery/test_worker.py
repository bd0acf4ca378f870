"""Pauses and reminders, on a clock that does not wait."""

import threading
from contextlib import closing, contextmanager

import pytest

from graphvigil.stream.delivery.receivers.base import Receiver, UndeliveredError
from graphvigil.stream.delivery.receivers.webhook import WebhookReceiver
from graphvigil.stream.delivery.subscriber import Subscriber
from graphvigil.stream.delivery.worker import Timer
from graphvigil.stream.settings.subscriptions import Filters, WebhookSettings
from graphvigil.stream.state.store import open_store
from tests.support.hook import Hook
from tests.support.inputs.events import in_turn
from tests.support.running import eventually, until_idle, watching


class Skipping(Timer):
    def __init__(self):
        self.time, self.pauses = 0.0, []

    def now(self):
        return self.time

    def sleep(self, seconds, unless):
        self.time += seconds
        self.pauses.append(seconds)


class Reminded(Receiver):
    reminder = 60

    def __init__(self):
        self.reminders, self.down = [], threading.Event()

    def deliver(self, alert):
        pass

    def remind(self, alerts):
        if self.down.is_set():
            raise UndeliveredError("it is down")
        self.reminders.append(len(alerts))


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    """It holds two alerts, whose incidents are open."""
    folder = tmp_path_factory.mktemp("alerts")
    until_idle(folder, **watching(folder, in_turn("a", "b")))
    return folder / "state"


@contextmanager
def working(state, name, receiver):
    """Yields a new subscriber that has sent all, and its clock."""
    with closing(open_store(state, owner=True)) as store:
        worker = Subscriber(store, name, name, Filters(), receiver, bool, clock := Skipping())
        worker.start(None)
        try:
            eventually(lambda: not worker.busy)
            yield worker, clock
        finally:
            worker.stop()
            worker.join(60)


def pauses_after(state, *answers):
    answers = list(answers)
    with Hook(lambda _: answers.pop(0) if answers else 200) as hook:
        receiver = WebhookReceiver(WebhookSettings(url=hook.url))
        with working(state, "hook", receiver) as (worker, clock):
            assert (len(hook.taken), worker.waiting, worker.failing) == (2, 0, False)
    return clock.pauses


def test_the_pause_doubles_up_to_half_a_minute_and_starts_anew_with_each_alert(state):
    longest = [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30, 0.25]
    pauses = pauses_after(state, *[503] * 9, 200, 503)
    assert all(0.8 * most <= pause <= most for pause, most in zip(pauses, longest, strict=True))


@pytest.mark.parametrize(
    ("asked", "pause"),
    [("120", 120), ("999999", 3600), ("Fri, 01 Jan 2100 00:00:00 GMT", 3600), ("soon", 0.25)],
)
def test_it_waits_as_long_as_it_is_asked_to_up_to_an_hour(asked, pause, state):
    assert pauses_after(state, (429, {"retry-after": asked})) == [pytest.approx(pause, abs=0.05)]


def test_reminders_come_on_time_and_sooner_after_one_that_failed(state):
    def after(seconds):
        clock.time += seconds
        worker.wake()
        eventually(lambda: not worker.busy)
        return receiver.reminders[1:]

    with working(state, "reminded", receiver := Reminded()) as (worker, clock):
        assert (after(59), after(1)) == ([], [2])
        receiver.down.set()
        assert (after(60), worker.failing) == ([2], True)
        receiver.down.clear()
        assert (after(7), worker.failing) == ([2, 2], False)
