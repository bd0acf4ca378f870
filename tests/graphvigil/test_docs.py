"""What the manual shows must work."""

import re
import shlex

import pytest

from scoring.templates import template_from
from stream import settings
from stream.core import Core
from stream.events import decode
from stream.metrics import Metrics
from tests.support.broker import ROOT
from tests.support.running import cli

PAGES = {page.stem: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
TEXT = "".join(PAGES.values()).replace("\\\n", "")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.S)


@pytest.mark.parametrize("line", re.findall(r"^graphvigil ((?:scan|replay) .*)", TEXT, re.M))
def test_commands(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(line)).stdout


@pytest.mark.parametrize("code", blocks("python"), ids=lambda _: "")
def test_python(code):
    assert "assert" in code
    exec(code, {})


def test_events_and_templates():
    events = [decode(line.encode(), 2e9) for line in "".join(blocks("json")).splitlines()]
    assert len({event.op for event in events}) == 6
    table = PAGES["subgraphs"].split("| Template |")[1].split("\n\n")[0]
    shown = re.findall(r"`(.*?)`", "".join(row.split("|")[1] for row in table.splitlines()[2:]))
    assert len({template_from(text) for text in shown}) > 8


def test_every_key_and_metric_is_described():
    sections = [c for c in vars(settings).values() if isinstance(c, type)]
    for section in filter(lambda c: issubclass(c, settings.Section), sections):
        for key in section.model_fields:
            assert re.search(f"`{key}[`:]", PAGES["configuration"]), key
    core = Core(settings.Settings(detectors=[{"name": "d", "scan": {"stream": "s"}}]))
    for family in Metrics(core, [], []).registry.collect():
        if family.name.startswith("graphvigil_"):
            assert f"`{family.name.removeprefix('graphvigil_')}" in PAGES["operations"]
