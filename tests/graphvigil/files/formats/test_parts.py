"""Folders of Parquet, read whole and in pieces."""

import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from graphvigil.files import pieces
from tests.support.running import cli

NAMES = "source", "target", "time", "amount"


@pytest.fixture(params=[100, 1], ids=["whole", "pieces"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", request.param)
    write(tmp_path / "edges/a", "a")
    return tmp_path / "edges"


def write(path, source, names=NAMES, amount=100):
    path.parent.mkdir(exist_ok=True)
    columns = [[source], ["z"], [1_600_000_000], [amount]]
    parquet.write_table(pa.table(dict(zip(names, columns, strict=False))), path)


def match(folder, code=0):
    template = "--template=(a)-[p]->(b) where p.amount > 50"
    return cli("match", "--edges", folder, template, "--within=1d", "--format=json", code=code)


@pytest.mark.parametrize(
    "names", [("Source", "TARGET", "Time", "Amount"), ("src", "dst", *NAMES[2:])]
)
def test_parts_need_no_suffix_and_may_spell_their_columns_differently(folder, names):
    write(folder / "b", "b", names)
    result = match(folder)
    assert json.loads(result.stdout)["match_count"] == 2
    assert "warning" not in result.stderr


def test_a_part_that_lacks_a_column_is_named(folder):
    write(folder / "b", "b", (*NAMES[:3], "amt"))
    assert f"{folder / 'b'}: it lacks the column `amount`" in match(folder).stderr


def test_links_are_followed_and_give_no_part_twice(folder):
    write(folder.parent / "elsewhere/b", "b")
    write(folder / "day=5/c", "c")
    for name, target in {"more": "../elsewhere", "current": "day=5", "loop": ".", "z": "a"}.items():
        (folder / name).symlink_to(target)
    assert json.loads(match(folder).stdout)["match_count"] == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda part: part.write_bytes(b"PAR1 cut short"),
        lambda part: part.symlink_to("gone"),
        lambda part: write(part, "b", amount="much"),
    ],
    ids=["cut", "broken-link", "type"],
)
def test_an_error_names_the_part(folder, spoil):
    spoil(folder / "b")
    assert f"{folder / 'b'}: " in match(folder, code=2).stderr
