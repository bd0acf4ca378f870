import pytest

from graphvigil.files.config import load_settings
from tests.support.running import cli

DETECTORS = "detectors:\n  - name: d\n    scan: {stream: cases}\n"
KAFKA = "sources:\n  - kafka: {bootstrap_servers: 'localhost:1', topics: t"


def test_paths_go_by_the_file_and_variables_by_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TTL", "1h30m")
    monkeypatch.setenv("NAME", "a: b # ${TTL}")
    path = tmp_path / "config.yaml"
    path.write_text(
        "\ufeffgraph:\r\n  edges: e.csv\r\n  edge_ttl: ${TTL}\r\nsources:\r\ndetectors:\r\n"
        "  - name: ${NAME}\r\n    scan: {stream: no, max_size: none, origin: 2020-01-05}\r\n"
    )
    settings = load_settings(path)
    assert (settings.graph.edges, settings.state) == (tmp_path / "e.csv", tmp_path / "state")
    assert (settings.graph.edge_ttl, settings.detectors[0].name) == (5400, "a: b # ${TTL}")
    scan = settings.detectors[0].scan
    assert (scan.stream, scan.max_size, scan.origin) == ("no", None, 1578182400)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a `detectors` list"),
        ("state: s", "detectors: this key is required"),
        (
            DETECTORS + "graph:\n  edge_tll: 1d",
            "line 5: graph.edge_tll: unknown key `edge_tll`; the nearest known one is `edge_ttl`",
        ),
        (DETECTORS + "grpah:", "unknown key `grpah`"),
        (DETECTORS + "grace: soon", "line 4: grace: 'soon' is not a duration"),
        (
            DETECTORS + "state: ${NOT_SET}",
            "line 4: state: the environment variable NOT_SET is not set",
        ),
        (DETECTORS + DETECTORS, "line 4: a key is given twice"),
        (DETECTORS + "  - name: d\n    scan: {stream: s}", "two detectors are named `d`"),
        (DETECTORS + "  - name: e", "exactly one of `subgraph` and `scan`"),
        (
            DETECTORS + "  - name: e\n    subgraph: {template: square}",
            "line 5: detectors[1].subgraph.template: unknown template",
        ),
        (DETECTORS + "  - name: e\n    scan: {stream: s, recurrence: 100}", "longer than `period`"),
        (DETECTORS + "graph: {attributes: {age: [9, 1]}}", "range of `age`"),
        (DETECTORS + "graph: {edges: gone.csv}", "gone.csv: No such file"),
        (DETECTORS + "http: localhost", "not an address"),
        (
            DETECTORS + KAFKA + ", sasl_plain_password: hunter2}",
            "needs a `security_protocol` with SASL",
        ),
        (DETECTORS + KAFKA + ", sasl_plain_password: hunter2", "line 5"),
        (
            DETECTORS
            + KAFKA
            + "}\nsubscriptions:\n"
            + "  - {name: s, kafka: {bootstrap_servers: 'localhost:1', topic: t}}",
            "both read and written to",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    error = cli("check", path, code=2).stderr
    assert message in error
    assert len([line for line in error.splitlines() if not line.startswith("Compiling")]) == 1
    assert "hunter2" not in error
