"""The stored format changes only with a new number and a migration."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from graphvigil import InputError, Monitor
from graphvigil.stream.engine.engine import Engine, EngineRecord
from graphvigil.stream.records import converted
from graphvigil.stream.state import encoding
from graphvigil.stream.state.migrations import MIGRATIONS, migrate
from graphvigil.stream.state.store import FORMAT, open_store
from tests.support import schema
from tests.support.engines import engine_of

SAMPLE = Path(__file__).parent / "format_1/subgraphs/state/state.db.gz"


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/state.db").write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    with closing(open_store(tmp_path / "old", owner=True)) as store:
        yield store


def test_the_schema_is_the_one_that_this_format_was_given():
    assert schema.schema() == schema.FILE.read_text()


def test_every_earlier_format_has_its_migration():
    assert list(MIGRATIONS) == list(range(1, FORMAT))


def test_a_migrated_state_has_the_tables_of_a_new_one(old, tmp_path):
    def tables(store):
        names = store.rows("SELECT type, name FROM sqlite_master WHERE name != 'sqlite_sequence'")
        return {name: store.rows("SELECT * FROM pragma_table_info(?)", name[1]) for name in names}

    migrate(old, lambda: None)
    with closing(open_store(tmp_path / "new", owner=True)) as new:
        assert (old.format, tables(old)) == (FORMAT, tables(new))
    assert not (old.folder / "before-migration").exists()


def test_a_migration_that_fails_changes_nothing_and_leaves_its_copy(old):
    def check():
        raise InputError("it does not open")

    def contents(folder):
        with closing(sqlite3.connect(folder / "state.db")) as db:
            return list(db.iterdump())

    before = contents(old.folder)
    with pytest.raises(InputError):
        migrate(old, check)
    assert (old.format, contents(old.folder)) == (1, before)
    assert contents(old.folder / "before-migration") == before


@pytest.mark.parametrize("harm", [lambda state: state.popitem(), lambda state: state.update(x=1)])
def test_a_missing_or_unknown_field_is_an_error(harm):
    engine = engine_of(Monitor({"detectors": [{"name": "d", "scan": {"stream": "s"}}]}))
    plain = encoding.decode(encoding.encode(engine.record()))
    harm(plain["detectors"]["running"]["d"]["state"]["analyst"])
    with pytest.raises(msgspec.ValidationError):
        Engine(engine.settings, record=converted(plain, EngineRecord))
