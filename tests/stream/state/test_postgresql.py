"""What is particular to a state in PostgreSQL: its address, its lease, outages, and copies."""

import gzip
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from graphvigil.stream.state import inbox, migrations
from graphvigil.stream.state.store import (
    FORMAT,
    LEASE,
    DeposedError,
    StateError,
    UnavailableError,
    base,
    open_store,
)
from graphvigil.stream.state.store.tables import TABLES
from tests.support.durable import led, located
from tests.support.hook import Hook
from tests.support.inputs.events import LOOPS, triangle
from tests.support.monitors import fired
from tests.support.programs.broker import free_port
from tests.support.programs.postgres import PASSWORD
from tests.support.running import cli, eventually, get, until_idle, write_config, write_lines
from tests.support.web import TOKEN, opened, serving

SAMPLES = Path(__file__).parent


def contents(state):
    with closing(open_store(located(state), owner=False)) as store:
        return {table: sorted(store.rows(f"SELECT * FROM {table}")) for table in TABLES}


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("postgresql://u:hunter2@{server}/db", "is away"),
        ("postgres://u@{server}/db?password=hunter2", "is away"),
        ("postgresql://u:a@hunter2@{server}/db", "write @ as %40"),
        ("postgresql://u:hunter2/a@{server}/db", "write @ as %40"),
        ("postgresql://u:hunter2", "write @ as %40"),
        ("postgresql://u:hunter2%zz@{server}/db", "not a valid"),
        ("postgresql://u@{server}/db?hunter2=1", "not a valid"),
        ("postgresql://u:hunter2@{server}/db?schema=a;b", "`schema` is named"),
        ("mysql://u:hunter2@{server}/db", "given as postgresql://"),
    ],
)
def test_no_error_shows_the_password(state, message, tmp_path):
    state = state.format(server=f"127.0.0.1:{free_port()}")
    errors = cli("rejected", write_config(tmp_path, detectors=LOOPS, state=state), code=2).stderr
    assert message in errors
    assert "hunter2" not in errors


def test_a_state_that_is_absent_foreign_or_newer_is_refused(postgres, tmp_path):
    def refusal(state):
        return cli("parked", write_config(tmp_path, detectors=LOOPS, state=state), code=2).stderr

    state = postgres.state()
    assert "holds no state yet" in refusal(state)
    wrong = refusal(state.replace(PASSWORD, "hunter3"))
    assert ("password authentication failed" in wrong, "hunter3" in wrong) == (True, False)
    with closing(led(state)) as store:
        store.resign()
        postgres.execute("UPDATE lease SET format = 99", state)
        with pytest.raises(StateError, match="from a newer graphvigil"):
            store.lead()
    assert "from a newer graphvigil" in refusal(state)
    postgres.execute("DROP TABLE lease", state)
    assert "another program's tables" in refusal(state)


def test_services_that_start_together_create_one_state_and_one_leads(postgres):
    state = located(postgres.state())
    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: open_store(state, owner=True), range(4)))
        assert sum(pool.map(lambda store: store.lead(), stores)) == 1
        numbers = pool.map(lambda store: [inbox.add(store, [b""]) for _ in range(20)], stores)
        assert sorted(each[0] for some in numbers for each in some) == list(range(1, 81))
    for store in stores:
        store.close()


def test_a_leader_that_stalls_within_a_commit_is_replaced_and_never_commits(postgres):
    state = postgres.state()
    with closing(led(state)) as stalled, closing(open_store(located(state), owner=True)) as other:

        def commit(stall):
            with stalled.transaction() as db:
                db.numbers("commits")
                stall()

        assert not other.lead()
        with pytest.raises(UnavailableError):
            commit(lambda: eventually(other.lead))
        with pytest.raises(DeposedError):
            commit(lambda: None)
        assert (stalled.leading, stalled.lead(), other.counter("commits")) == (False, False, 0)


def test_any_text_is_stored_as_it_is(location, tmp_path):
    name = "\0\1\1\2'%s?é"
    with serving(tmp_path, detectors=LOOPS, state=location) as api:
        api.post(triangle(name))
        (incident,) = opened(api, 1, node=f"{name}0")
        path = f"incidents/{incident['incident']}"
        assert api("PUT", f"{path}/acknowledgement", json={"note": name})["note"] == name


def test_the_service_waits_for_its_database_and_loses_nothing(postgres, tmp_path, caplog):
    file, state = write_lines(tmp_path / "events.jsonl", triangle("a", time=0)), postgres.state()
    with Hook() as hook:
        settings = {"sources": [{"file": file}], "detectors": LOOPS, "state": state}
        with serving(
            tmp_path, **settings, subscriptions=[{"name": "s", "webhook": hook.url}]
        ) as api:
            eventually(lambda: hook.taken)
            postgres.stop()
            try:
                write_lines(file, triangle("b", time=1))
                eventually(lambda: "is away" in get(f"{api.url}/readyz")[1])
                assert "is away" in api.post(triangle("c"), 503)["detail"]
                assert fired(hook.taken) == ["a"]
            finally:
                postgres.start()
            eventually(lambda: "b" in fired(hook.taken))
            assert fired(api.get("alerts")["alerts"]) == ["a", "b"]
    assert "The database is back" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_state_moves_to_postgresql_and_back_with_every_row(postgres, tmp_path):
    file = write_lines(tmp_path / "events.jsonl", ["bad", *triangle("a", time=0)])
    settings = {"sources": [{"file": file}], "detectors": LOOPS, "token": TOKEN}
    states = tmp_path / "first", postgres.state(), tmp_path / "last"
    with Hook() as hook:
        with serving(tmp_path, **settings, state=states[0]) as api:
            path = f"incidents/{opened(api, 1)[0]['incident']}"
            api("PUT", f"{path}/acknowledgement", json={"note": "seen"})
            api("POST", "subscriptions", 201, json={"name": "s", "webhook": hook.url})
        for name, source, target in zip("bc", states, states[1:], strict=False):
            backup = tmp_path / f"backup-{name}"
            cli("backup", write_config(tmp_path, **settings, state=source), backup)
            assert [(f.name, f.stat().st_mode & 0o077) for f in backup.iterdir()] == [
                ("state.db", 0)
            ]
            cli("restore", config := write_config(tmp_path, **settings, state=target), backup)
            assert contents(target) == contents(source)
            assert "holds a state already" in cli("restore", config, backup, code=2).stderr
            write_lines(file, triangle(name, time=1))
            assert fired(until_idle(tmp_path, **settings, state=target)[1]) == [name]
    assert (fired(hook.taken), len(contents(target)["rejected"])) == (["b", "c"], 1)


@pytest.mark.parametrize("sample", ["format_1/subgraphs", "format_2/rules", "format_2/scans"])
def test_a_backup_of_an_earlier_format_is_migrated_as_it_is_restored(sample, location, tmp_path):
    backup = shutil.copytree(SAMPLES / sample / "state", tmp_path / "backup")
    (backup / "state.db").write_bytes(old := gzip.decompress((backup / "state.db.gz").read_bytes()))
    cli("restore", write_config(tmp_path, detectors=LOOPS, state=location), backup)
    added, restored = json.loads((backup / "subscriptions.json").read_text()), contents(location)
    assert [json.loads(data) for _, _, data in restored["subscriptions"]] == added
    still_open = {row[1] for row in restored["register"] if row[6] != "resolved"}
    assert {row[0] for row in restored["incidents"]} == still_open != set()
    assert (backup / "state.db").read_bytes() == old


@pytest.fixture
def upgrade(monkeypatch):
    """Makes this release one of the next format, which has one more table."""

    def add_a_table(store, db):
        db.execute("CREATE TABLE sizes (name TEXT PRIMARY KEY, size REAL, data BLOB) WITHOUT ROWID")
        db.execute("INSERT INTO sizes VALUES (?, ?, ?)", ("journal", 0.5, b"\0"))

    def upgrade():
        monkeypatch.setitem(migrations.MIGRATIONS, FORMAT, add_a_table)
        for module in (migrations, base):
            monkeypatch.setattr(module, "FORMAT", FORMAT + 1)

    return upgrade


def test_one_migration_serves_both_databases_and_is_all_or_nothing(upgrade, location):
    with closing(led(location)) as store:
        upgrade()
        with pytest.raises(ZeroDivisionError):
            migrations.migrate(store, lambda: 1 / 0)
        assert store.format == FORMAT
        migrations.migrate(store, lambda: store.rows("SELECT * FROM sizes"))
        assert store.format == FORMAT + 1
        assert store.rows("SELECT * FROM sizes") == [("journal", 0.5, b"\0")]


def test_a_migration_waits_for_the_older_leader_and_is_not_cut_short(upgrade, postgres):
    state, waiting = postgres.state(), threading.Event()
    silent = f"""SELECT 1 FROM pg_stat_activity WHERE application_name = 'graphvigil migrating'
        AND state_change < clock_timestamp() - interval '{LEASE + 2} s'"""
    with (
        closing(led(state)) as older,
        closing(open_store(located(state), owner=True)) as newer,
        ThreadPoolExecutor() as pool,
    ):

        def write():
            with older.transaction(any_member=True):
                pass

        def slow_check():
            pool.submit(write)
            eventually(lambda: postgres.execute(silent), 30)

        upgrade()
        migrated = pool.submit(migrations.migrate, newer, slow_check, waiting.set)
        assert waiting.wait(60)
        older.resign()
        migrated.result()
        assert older.format == FORMAT + 1
