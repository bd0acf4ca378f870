"""Invented files, in `cases/`, that were once misread or refused, and others of their kinds."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

import graphvigil
from graphvigil import InputError
from tests.support.inputs.tables import day, events, saved
from tests.support.running import cli, lines

CASES = Path(__file__).parent / "cases"
SCAN = "scan --replicates 0 --top 1"
COUNTS = f"{SCAN} --edges edges.csv --counts"
LARGE = "--template '(a)-[p]->(b) where p.amount > 1000'"
ANY = "--template '(a)-->(b)'"


@pytest.fixture
def run(monkeypatch):
    def in_case(case, command, code=0):
        monkeypatch.chdir(CASES / case)
        return cli(*shlex.split(command), code=code)

    return in_case


def test_weeks_in_a_date_format_need_their_kind(run):
    assert "--weeks" in run("yyyymm", "init counts.csv --date-format %Y%W", code=2).stderr


@pytest.mark.parametrize(
    ("case", "command", "cluster"),
    [
        ("yyyymm", f"{COUNTS} counts.csv --over-time --date-format %Y%m", {"start": "2023-10-01"}),
        ("minus-99", f"{COUNTS} counts.csv --missing -99", {"nodes": [*"abc"], "observed": 58}),
        ("suppressed-part", f"{COUNTS} counts.csv --strata age", {"observed": 90}),
        ("suppressed-range", f"{COUNTS} counts.csv", {"expected": 24.5}),
        (
            "footers",
            f"{COUNTS} deaths.txt --column node=County --column count=Deaths",
            {"expected": 21},
        ),
        ("periods", f"{COUNTS} quarters.csv --over-time", {"start": "2023-07-01"}),
        (
            "periods",
            f"{COUNTS} slashes.csv --over-time --date-format %Y/%m",
            {"start": "2024-03-01"},
        ),
        (
            "wide-population",
            f"{COUNTS} counts.csv --population people.csv --column node=FIPS",
            {"nodes": ["01001"], "expected": pytest.approx(65 * 59 / 298, 1e-4)},
        ),
    ],
)
def test_the_cluster(run, case, command, cluster):
    (best,) = json.loads(run(case, f"{command} --format json").stdout)["clusters"]
    assert {key: best[key] for key in ("nodes", *cluster)} == {"nodes": ["a"]} | cluster


@pytest.mark.parametrize(
    ("case", "arguments", "count", "said"),
    [
        ("dash-as-id", f"logons.csv {ANY}", 1, "left out 5 of its 6 rows"),
        ("empty-target", f"tx.csv {ANY}", 2, "left out 1 of its 3 rows"),
        ("thousands", f"tx.csv {LARGE} --decimal .", 2, ""),
        ("thousands", f"tx.csv {LARGE} --decimal ,", 0, ""),
        ("currency", f"us.csv {LARGE}", 1, ""),
        ("currency", f"de.csv {LARGE}", 1, ""),
        ("nested-graphml", "g.graphml --nodes g.graphml --template 'a-b where a.load>.5'", 1, ""),
        ("zeek-values", "conn.log --template '(a)-[p]->(b) where p.local_orig = true'", 1, ""),
        ("zeek-values", f"http.log {ANY}", 3, ""),
        ("footers", f"flows.csv {ANY} --column source=sa --column target=da", 2, "'Summary'"),
        ("month-first", f"tx.csv {ANY} --date-format %m/%d/%Y", 3, ""),
        ("hex-port", "flows.csv --template '(a)-[p]->(b) where p.dport < 1024'", 2, ""),
    ],
)
def test_the_matches(run, case, arguments, count, said):
    result = run(case, f"match --format json --edges {arguments}")
    assert json.loads(result.stdout)["match_count"] == count
    assert said in result.stderr


def test_wrapped_records_need_each(run, tmp_path):
    assert "`each: Records`" in run("wrapped-records", "replay c.yaml trail.json", code=1).stderr
    config = Path("c.yaml").read_text().replace("  map:", "  each: Records\n  map:")
    (alert,) = lines(cli("replay", saved(tmp_path, config, "c.yaml"), "trail.json").stdout)
    assert alert["nodes"] == ["role/admin", "role/dev", "user/u1"]


def test_eight_digits_in_quotes_are_a_date():
    assert day(events(CASES / "date-as-digits/events.jsonl")[3]) == "2020-03-04"


def test_python_gives_the_verdict_of_the_commands():
    edges, counts = (pd.read_csv(CASES / "yyyymm" / f"{name}.csv") for name in ("edges", "counts"))
    given = {"edges": edges, "counts": counts, "over_time": True, "replicates": 0}
    with pytest.raises(InputError, match="--date-format"):
        graphvigil.scan(**given)
    assert graphvigil.scan(**given, date_format="%Y%m")["clusters"][0]["start"] == "2023-10-01"


def amounts(folder, *cells, **options):
    rows = "".join(f"a\tb\t{cell}\n" for cell in cells)
    edges = events(saved(folder, f"source\ttarget\tamount\n{rows}"), **options)
    return [(edge.attrs or {}).get("amount") for edge in edges]


@pytest.mark.parametrize(
    "cells",
    [
        ("£120,000.50", "-£950.00"),
        ("R$ 120.000,50", "-R$ 950,00"),
        ("CHF 120'000.50", "CHF -950.00"),
        ("120 000,50 zł", "\N{MINUS SIGN}950,00 zł"),
        ("120\xa0000,50\xa0kr", "950,00-"),
        ("₹1,20,000.50", "₹(950.00)"),
        ("120,000.50 USD", "(950.00)"),
        ("120.000,50 Kč", "\N{EN DASH}950,- Kč"),
        ("Fr. 120'000.50", "Fr. -950.\N{EN DASH}"),
        ("Bs. 120.000,50", "Bs. -950,00"),
    ],
)
def test_amounts_in_other_currencies(tmp_path, cells):
    assert amounts(tmp_path, *cells) == [120000.5, -950]


@pytest.mark.parametrize("sign", ["€", "Rp "])
def test_three_digits_after_a_point_are_not_taken_for_cents(tmp_path, sign):
    with pytest.raises(InputError, match="--decimal"):
        amounts(tmp_path, f"{sign}1.200", f"{sign}950")
    assert amounts(tmp_path, f"{sign}1.200", f"{sign}950", decimal=",") == [1200, 950]


def test_two_currencies_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 3: `amount` has amounts in '\$', 'CA\$'"):
        amounts(tmp_path, "$5", "CA$7")


@pytest.mark.parametrize(
    "cells", [("0x0", "0xC000006D"), ("WS 12", "WS 13"), ("rent", "tip", "$5")]
)
def test_codes_and_words_stay_text(tmp_path, cells):
    assert amounts(tmp_path, *cells) == list(cells)


def test_the_decimal_option_yields_to_what_a_column_shows(tmp_path):
    assert amounts(tmp_path, "50.123", "7.5", decimal=",") == [50.123, 7.5]
    assert amounts(tmp_path, "50.123", "7", decimal=",") == [50123, 7]


def test_a_missing_code_is_no_value_but_may_be_an_id(tmp_path):
    counts = pd.DataFrame({"node": [999, 7], "count": [3.0, 999.0]})
    assert [(e.node, e.value) for e in events(counts, missing=999)] == [("999", 3), ("7", None)]
    assert amounts(tmp_path, "5", "k.A.", missing="k.A.") == [5, None]


@pytest.mark.parametrize(("cell", "options"), [(-3, {}), (-9, {}), (-99, {"missing": "none"})])
def test_a_correction_is_a_count(tmp_path, cell, options):
    assert events(saved(tmp_path, f"node,count\na,{cell}\n"), **options)[0].value == cell


@pytest.mark.parametrize("code", [-9, -88, -888, -666666666, 9999])
def test_other_codes_for_no_value_are_refused(tmp_path, code):
    with pytest.raises(InputError, match=f"line 3: .*--missing {code},"):
        events(saved(tmp_path, f"node,count\na,50\nb,{code}\nc,{code}\n"))


@pytest.mark.parametrize(
    ("rows", "refused"),
    [
        ("UK,200\nEngland,150", "UK"),
        ("Italia,200\nNord,110\nSud,90", "Italia"),
        ("Nord,110\nSud,90", "Nord"),
        ("España,225", "España"),
        ("Norge,200", "Norge"),
        ("Unknown,7", None),
        ("Island,90", None),
        ("Island,700", None),
    ],
)
def test_the_sums_of_regions_are_known_by_the_map(tmp_path, rows, refused):
    path = saved(tmp_path, f"node,count\na,50\nb,50\nc,50\nd,50\n{rows}\n")
    graph = {"edges": saved(tmp_path, "source,target\na,b\nc,d\n", "edges.csv")}
    if refused:
        with pytest.raises(InputError, match=f"--where node!={refused}"):
            events(path, graph=graph)
    else:
        assert len(events(path, graph=graph)) == 5


def test_one_of_two_like_counts_is_no_sum(tmp_path):
    assert len(events(saved(tmp_path, "node,count\na,50\nb,<5\nc,49\n"))) == 3


@pytest.mark.parametrize(
    "rows",
    [
        "Italia,205\nNord,100\nCentro,60\nSud,42\n",
        "Nord,10\nFrance,31\nEst,<5\nSud,18\n",
        "Insgesamt,2\nNord,1\nOst,1\n",
    ],
)
def test_a_countrys_row_is_refused_unless_it_is_on_the_map(tmp_path, rows):
    path = saved(tmp_path, f"node,count\n{rows}")
    with pytest.raises(InputError, match=r"--where node!=(Italia|France|Insgesamt)"):
        events(path)
    links = "".join(f"{row.split(',')[0]},x\n" for row in rows.split())
    graph = {"edges": saved(tmp_path, f"source,target\n{links}", "edges.csv")}
    assert len(events(path, graph=graph)) == len(rows.split())


@pytest.mark.parametrize(
    "footer",
    [
        "Quelle: Statistisches Bundesamt\n",
        "__________\n© Amt 2024, Stand: 3. Mai\n",
        "* provisoire,\nSource : Insee,\n",
        "\nNotes\n1,Figures are provisional,and rounded\n",
        "(2 rows affected)\n",
        "2 rows selected.\n",
        "資料\uff1a厚生労働省\n",
        "Copyright Eurostat,\n",
        "\x1a",
    ],
)
def test_a_footer_is_passed_over(tmp_path, caplog, footer):
    counts = events(saved(tmp_path, f"node,count\na,4\nb,\n{footer}"))
    assert [count.node for count in counts] == ["a", "b"]
    assert "passed over the note" in caplog.text


def test_a_row_with_one_cell_is_no_footer(tmp_path):
    counts = events(saved(tmp_path, "node,count\nOhio,4\nIowa,\nUtah,<5\nIdaho,*\nNew York,\n"))
    assert len(counts) == 5
    with pytest.raises(InputError, match="line 3: it has 1 cells"):
        events(saved(tmp_path, "time,source,target\n2024-01-01 09:00,a,b\n2024-01-01 09:"))


@pytest.mark.parametrize("text", ["2023Q3", "2023-Q3", "Q3 2023", "2023M07"])
def test_periods_as_statistics_offices_write_them(tmp_path, text):
    assert day(events(saved(tmp_path, f"time,node,count\n{text},a,1\n"))[0]) == "2023-07-01"


def test_a_date_format_holds_for_every_row_but_not_for_iso_dates(tmp_path):
    def read(*times):
        text = "time,node,count\n" + "".join(f"{time},a,1\n" for time in times)
        return list(map(day, events(saved(tmp_path, text), date_format="%m/%d/%Y")))

    assert read("1/2/2024", "1/3/2024 2:30 PM") == ["2024-01-02", "2024-01-03T14:30:00Z"]
    assert read("2024-01-02") == ["2024-01-02"]
    with pytest.raises(InputError, match="line 2: '13/1/2024' is not like %m/%d/%Y"):
        read("13/1/2024")


@pytest.mark.parametrize("given", ["population", "baseline"])
def test_a_suppressed_stratum_expects_nothing(given):
    columns = {"node": [*"aabb"], "age": [*"yoyo"], "count": ["<5", "90", "6", "10"]}
    counts = pd.DataFrame(columns | {given: [400, 50, 400, 50]})
    edges = pd.DataFrame({"source": ["a"], "target": ["b"]})
    best = graphvigil.scan(edges=edges, counts=counts, strata="age", replicates=0)["clusters"][0]
    assert (best["nodes"], best["observed"], best["expected"]) == (["a"], 90, 50)


def test_a_folder_of_parquet_parts(tmp_path):
    for county, count in ("01001", 3), ("01003", 4):
        (part := tmp_path / f"node={county}").mkdir()
        pd.DataFrame({"date": ["2024-01-01"], "count": [count]}).to_parquet(part / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert [(e.node, e.value) for e in events(tmp_path)] == [("01001", 3), ("01003", 4)]


def test_nodes_nested_in_gexf(tmp_path):
    text = """<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph>
    <attributes class="node"><attribute id="0" title="load" type="double"/></attributes>
    <nodes><node id="x"/><node id="rack"><nodes>
    <node id="y"><attvalues><attvalue for="0" value="0.9"/></attvalues></node>
    </nodes></node></nodes><edges><edge id="0" source="x" target="y"/></edges></graph></gexf>"""
    path = saved(tmp_path, text, "g.gexf")
    found = graphvigil.match(nodes=path, edges=path, template="a-b where a.load > 0.5")
    assert found["match_count"] == 1


def test_zeek_declares_its_word_for_no_value(tmp_path):
    text = (
        "#separator \\x09\n#unset_field\tNIL\n#fields\tid.orig_h\tid.resp_h\tx\ty\na\tb\tNIL\t1\n"
    )
    assert events(saved(tmp_path, text, "conn.log"))[0].attrs == {"y": 1}


@pytest.mark.parametrize("text", ["node,count\na,1.240\nb,12\n", "node;count\na;1,240\nb;12\n"])
def test_a_count_of_people_is_not_taken_for_a_fraction(tmp_path, text):
    with pytest.raises(InputError, match="--decimal"):
        events(saved(tmp_path, text))


def test_full_width_digits(tmp_path):
    assert amounts(tmp_path, "\uff11\uff12\uff0e\uff15", "7") == [12.5, 7]


def test_a_faulty_feature_of_geojson_is_not_passed_over(tmp_path):
    text = (CASES / "sliver-border/areas.geojson").read_text().replace('"Feature"', '"Area"', 1)
    with pytest.raises(InputError, match="1 of its features"):
        graphvigil.scan(boundaries=saved(tmp_path, text, "a.geojson"), counts={"b": 1})
