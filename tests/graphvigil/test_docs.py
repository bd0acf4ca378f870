"""What the manual shows must work."""

import json
import re
import shlex
from pathlib import Path

import pytest

from graphvigil.files.studies.settings import OneScan
from graphvigil.scanstats.apdl.model import compile_model
from graphvigil.scanstats.apdl.rules import Constraints
from graphvigil.scoring.patterns.templates import template_from
from graphvigil.stream.config import Settings
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.decoding import decode
from graphvigil.stream.service.health import ServiceHealth
from graphvigil.stream.service.metrics import Metrics
from graphvigil.stream.service.snapshot import snapshot_of
from graphvigil.stream.settings.base import Section
from tests.support.inputs.events import LOOPS
from tests.support.oracles.scans import program
from tests.support.outside import data
from tests.support.programs.broker import ROOT
from tests.support.running import cli

PAGES = {page.stem: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
TEXT = "".join(PAGES.values()).replace("\\\n", "")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.S)


@pytest.mark.parametrize(
    "line", re.findall(r"^graphvigil ((?:scan|replay|match|test) .*)", TEXT, re.M)
)
def test_commands(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(line)).stdout


@pytest.mark.parametrize("code", blocks("python"), ids=lambda _: "")
def test_python(code):
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("text", blocks("apdl"), ids=lambda _: "")
def test_programs(text, tmp_path):
    (tmp_path / "m.apdl").write_text(text)
    files = [f"--{n}={data('ny_leukemia') / n}.csv" for n in ("nodes", "edges", "counts")]
    result = cli("scan", tmp_path / "m.apdl", *files, "--replicates=9", "--format=json")
    assert json.loads(result.stdout)["clusters"][0]["score"] > 5


def test_every_constraint_in_the_reference_compiles():
    table = PAGES["apdl"].split("| To ask for |")[1].split("\n\n")[0].replace("\\|", "|")
    for rule in re.findall("`(.*?)`", table):
        line = rule if ":" in rule else f"constrain({rule})"
        assert compile_model(program("A = {1}", "maximize sum(S)", line)).limits != Constraints()


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda _: "")
def test_configurations(text, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_c2VjcmV0")
    for name in re.findall(r"\$\{(\w+_(?:TOKEN|KEY))\}", text):
        monkeypatch.setenv(name, name * 2)
    (tmp_path / "graphvigil.yaml").write_text(text)
    assert "is valid" in cli("check", tmp_path / "graphvigil.yaml").stdout


def test_events_and_templates():
    events = decode("".join(blocks("json")).encode().splitlines(), 2e9)
    assert (len(set(events["op"])), events.faults()) == (6, {})
    tables = [part.split("\n\n")[0] for part in PAGES["templates"].split("| Template |")[1:]]
    cells = [row.split(" | ")[0] for table in tables for row in table.splitlines()[2:]]
    shown = re.findall(r"`(.*?)`", "".join(cells).replace("\\|", "|"))
    assert len({template_from(text) for text in shown}) > 20


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README" else ROOT / "docs"
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            assert (folder / path).exists(), (name, path)
            titles = re.findall("^#+ (.*)", PAGES.get(Path(path).stem or name, ""), re.M)
            assert anchor in ["", *(title.lower().replace(" ", "-") for title in titles)], name


def test_every_key_and_metric_is_described():
    sections = [Section]
    for section in sections:
        sections += [
            c for c in section.__subclasses__() if c is not OneScan and "tests" not in c.__module__
        ]
        for key in section.model_fields:
            assert re.search(f"`{key}[`:]", PAGES["configuration"]), key
    kinds = {"scan": {"stream": "s"}}, {"subgraph": {"template": "a-b"}}, LOOPS[0]
    engine = Engine(Settings(detectors=[kind | {"name": str(i)} for i, kind in enumerate(kinds)]))
    metrics = Metrics(lambda: snapshot_of(engine, ServiceHealth({}), None), [], [])
    metrics.expect(engine.detectors)
    for family in metrics.registry.collect():
        if family.name.startswith("graphvigil_"):
            assert f"`{family.name.removeprefix('graphvigil_')}" in PAGES["operations"]
