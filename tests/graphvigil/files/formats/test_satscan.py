"""SaTScan's files, as R, pandas and people write them."""

import pytest

from graphvigil import InputError
from graphvigil.files.tables.reading import read_table


def read(folder, name, text):
    (path := folder / name).write_text(text)
    table = read_table(path, ("node",), ("id",))
    return {column.name: [*map(column.at, range(len(table)))] for column in table.columns}


@pytest.mark.parametrize("gap", [" ", "\t", ","])
@pytest.mark.parametrize(
    ("name", "row"),
    [("x.cas", "a 3 2020/3 old"), ("x.ctl", "a 3"), ("x.pop", "a 73 900"), ("x.geo", "a 35 -106")],
)
def test_quotes_change_nothing(tmp_path, name, row, gap):
    quoted = gap.join(f'"{cell}"' for cell in row.split())
    assert read(tmp_path, name, f"{quoted}\n") == read(tmp_path, name, f"{row}\n")


def test_a_comma_in_a_quoted_place_is_no_delimiter(tmp_path):
    columns = read(tmp_path, "x.cas", '"Lea, NM" 3\nLuna 4\n')
    assert columns == {"node": ["Lea, NM", "Luna"], "count": ["3", "4"]}


def test_a_missing_value_in_the_first_row_leaves_the_columns_their_names(tmp_path):
    assert read(tmp_path, "x.cas", "a NA\nb 4\n") == {"node": ["a", "b"], "count": ["NA", "4"]}
    assert [*read(tmp_path, "x.cas", "a 1 NA\nb 4 2020/3/1\n")] == ["node", "count", "time"]
    assert [*read(tmp_path, "x.geo", "a #REF! -106\nb 35 -107\n")] == ["id", "lat", "lon"]


def test_years_may_be_written_as_floats(tmp_path):
    assert [*read(tmp_path, "x.pop", "a 2020.0 900.0\n")] == ["node", "year", "population"]


def test_a_header_is_still_no_row(tmp_path):
    assert read(tmp_path, "x.cas", "node count\na 3\n") == {"node": ["a"], "count": ["3"]}
    with pytest.raises(InputError, match="found no header"):
        read(tmp_path, "x.cas", "here sick\na 3\n")
