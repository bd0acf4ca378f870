"""`match` on more events than it keeps in memory, against the same search in memory."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from graphvigil.api import match, search
from graphvigil.api.match import MatchSettings, listed
from graphvigil.files import pieces
from graphvigil.runtime.processes import Processes
from graphvigil.scoring.rules import matcher
from graphvigil.stream.archive import sorting
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.lists import ListsSettings
from tests.support.oracles import rules
from tests.support.running import cli


class Counting(Processes):
    """Runs its tasks in the caller, and counts them."""

    tasks = 0

    def submit(self, fn, /, *args):
        self.tasks += 1
        return super().submit(fn, *args)


def in_small_pieces(patch):
    patch.setattr(match, "IN_MEMORY", 10)
    patch.setattr(pieces, "PIECE", 32)
    patch.setattr(sorting, "RUN", 40)
    patch.setattr(sorting, "BLOCK", 4)
    patch.setattr(sorting, "_MERGED", 2)
    patch.setattr(search, "_LEAST_BLOCKS", 1)


@pytest.mark.slow
def test_blocks_and_slices_give_the_answer_of_a_search_in_memory(monkeypatch):
    for module, name in ((matcher, "_CHUNK"), (matcher, "CROWD"), (search, "CROWD")):
        monkeypatch.setattr(module, name, 20)
    matches, cluster = 0, Counting(1)
    for seed in range(160):
        draw = random.Random(seed)
        case = rules.random_case(draw, grouped=seed % 3 == 0)
        events = rules.disordered(draw, rules.random_events(draw, case, 120), seed % 2 * 1000)
        lists, top = ListsSettings(lists=rules.LISTS).listed, draw.choice([None, None, 7])
        settings = MatchSettings(**case.settings).given(None, lists)

        def found(cluster=None, events=events, settings=settings, top=top):
            batches = (rules.batch_from(events[at : at + 15]) for at in range(0, len(events), 15))
            return listed(batches, settings, top, cluster=cluster)

        try:
            expected = found()
        except InputError:  # it names a label or a type that no event has
            continue
        with monkeypatch.context() as patch:
            in_small_pieces(patch)
            assert found() == expected, seed
            assert found(cluster) == expected, seed
        matches += expected["match_count"]
    assert matches > 1000
    assert cluster.tasks > 100


@pytest.fixture
def payments(tmp_path):
    """Parts by bank, in no order of time. One has whole amounts, and only another has a `memo`."""
    draw = np.random.default_rng(0)
    for number, bank in enumerate(["north", "south", "west"]):
        amounts = draw.integers(1, 100, 70)
        columns = {
            "source": draw.integers(0, 8, 70),
            "target": draw.integers(0, 8, 70),
            "time": 1_600_000_000 + draw.integers(0, 100, 70) * 60,
            "amount": amounts + 0.5 if number else amounts,
        } | ({"memo": ["rent", None] * 35} if number == 2 else {})
        (folder := tmp_path / "payments" / f"bank={bank}").mkdir(parents=True)
        parquet.write_table(pa.table(columns), folder / "part.parquet", row_group_size=25)
    (tmp_path / "nodes.csv").write_text("id,risk\n" + "".join(f"{n},{n % 3}\n" for n in range(8)))
    return tmp_path / "payments"


@pytest.mark.parametrize(
    "options",
    [
        ["--template=(a)-[p]->(b)-->(a) where p.amount > 20 and a.risk > 0"],
        ["--template=(a)-->(b)", "--group-by=a", "--having=count >= 3"],
        ["--template=(a)-->(b)-->(a)", "--where=bank=north", "--where=bank=west"],
        ["--template=(a)-->(b)-->(a)", "--where=bank!=north", "--where=memo!=rent"],
    ],
)
def test_a_folder_of_parquet_is_read_in_pieces_as_it_is_whole(payments, options, monkeypatch):
    command = ["match", f"--edges={payments}", f"--nodes={payments.parent / 'nodes.csv'}", *options]
    command += ["--within=10m", "--all", "--format=json"]
    expected = json.loads(cli(*command).stdout)
    in_small_pieces(monkeypatch)
    assert pieces.is_large_parquet(payments)
    assert json.loads(cli(*command).stdout) == expected
    assert expected["match_count"]


def test_faults_of_a_large_table_are_told_by_their_row_in_the_whole(payments, monkeypatch):
    in_small_pieces(monkeypatch)
    command = ["match", f"--edges={payments}", "--template=(a)-->(b)", "--within=10m"]
    assert "`bank` is never 'east'" in cli(*command, "--where=bank=east", code=2).stderr
    assert "no column `branch`" in cli(*command, "--where=branch=1", code=2).stderr
    (last := payments / "bank=z").mkdir()
    timeless = {"source": [1, 2], "target": [2, 3], "time": [1_600_000_000, None]}
    parquet.write_table(pa.table(timeless), last / "part.parquet")
    assert "row 211" in cli(*command, code=2).stderr
    (last / "part.parquet").write_bytes(b"PAR1 cut short")
    assert "cannot read it as Parquet" in cli(*command, code=2).stderr
