"""Rules whose states live in hosts, which are lost at random, against rules that stay at home."""

import random
from types import SimpleNamespace

import pytest

from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.resident import Cluster
from graphvigil.stream.driver import Jobs
from graphvigil.stream.service.dask import host
from graphvigil.stream.service.dask.residents import Hosts, RemoteResident
from tests.support.archives import read_in_small_pieces
from tests.support.durable import NOW, Durable, SlowJobs
from tests.support.oracles import rules


class Hosted(Cluster):
    """A cluster without workers, so that the host is in this process, and hears the same orders."""

    def __init__(self):
        connection = SimpleNamespace(client=None, workers=[], count=lambda *_, **__: None)
        self.hosts = Hosts(connection)

    def resident(self, state):
        return RemoteResident(state, self.hosts)

    def lose_the_host(self):
        for link in list(self.hosts._links.values()):
            self.hosts.lost(link, [], None)

    def shutdown(self, wait=True):
        self.hosts.close()


@pytest.fixture(autouse=True)
def _in_small_pieces(monkeypatch):
    read_in_small_pieces(monkeypatch)
    monkeypatch.setattr(host, "MOST_LOGGED", 4000)


def alerts_of(seed, folder, cluster=None, jobs=Jobs):
    """Three random rules on events of which some come very late, through restarts."""
    draw = random.Random(seed)
    cases = [rules.random_case(draw, grouped=number % 2) for number in range(3)]
    events = rules.random_events(draw, cases[1])
    events.sort(key=lambda event: event["time"] + draw.choice([0] * 6 + [-30, 8, 40]))
    detectors = [
        {"name": f"r{number}", "subgraph": case.settings | {"alert": "any-match", "every": 2}}
        for number, case in enumerate(cases)
    ]
    settings, alerts = Settings(grace=3, lists=rules.LISTS, detectors=detectors), []
    with Durable(folder, settings, jobs, cluster=cluster) as durable:
        for at in range(0, len(events), 4):
            durable.feed(events[at : at + 4], at)
            if draw.random() < 0.3:
                durable.driver.flush(NOW)
            alerts += durable.checkpoint() if draw.random() < 0.2 else durable.commit()
            if draw.random() < 0.1:
                durable.restart()
                assert durable.recovered.faithful
            if draw.random() < 0.4 and cluster:
                cluster.lose_the_host()
        durable.driver.flush(NOW, idle=True)
        durable.settle()
        return alerts + durable.commit()


@pytest.mark.slow
def test_a_rule_that_resumes_on_another_host_gives_exactly_the_same_alerts(tmp_path):
    found = 0
    for seed in range(12):
        expected = alerts_of(seed, tmp_path / f"home-{seed}")
        with Hosted() as cluster:
            assert alerts_of(seed, tmp_path / f"away-{seed}", cluster) == expected
        found += len(expected)
    assert found > 100


@pytest.mark.slow
def test_the_journal_repeats_jobs_that_started_together_and_ended_in_any_order(tmp_path):
    for seed in range(8):
        with Hosted() as cluster:
            jobs = lambda: SlowJobs(seed, patient=seed % 2)  # noqa: B023, E731
            alerts = alerts_of(seed, tmp_path / str(seed), cluster, jobs)
        assert len({alert.id for alert in alerts}) == len(alerts)


def appended(items, _):
    items.append(len(items))
    return len(items)


def failing(items, _):
    items.clear()
    raise ZeroDivisionError


def test_a_job_that_fails_raises_its_error_and_leaves_the_state_as_it_was():
    with Hosted() as cluster:
        resident, events = cluster.resident([]), Archive().view
        assert resident.job(appended, events, range(0), lambda n: [n])(None)() == [1]
        with pytest.raises(ZeroDivisionError):
            resident.job(failing, events, range(0), list)(None)
        assert resident.ask(tuple) == (0,)
