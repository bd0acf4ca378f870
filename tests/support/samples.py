"""Unpacks a stored sample of a state, and looks at its service from the outside only."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

from kafka import KafkaProducer

from tests.support.programs.broker import free_port
from tests.support.running import COMMAND, eventually, get, lines
from tests.support.web import TOKEN, Api

HOOK = "http://hook.invalid/"
"""Stands in `subscriptions.json` for the address of a test's own server."""


class Sample:
    """A copy of a sample in `folder`. Its webhooks post to `hook`, and its topics are made anew."""

    def __init__(self, source, folder, hook, broker=None):
        shutil.copytree(source, folder, dirs_exist_ok=True)
        self.folder, self.broker, self.topics = folder, broker, {}
        self.environment = {"HOOK": hook.url, "TOKEN": TOKEN, "HTTP": f"127.0.0.1:{free_port()}"}
        if (packed := folder / "state/state.db.gz").exists():
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
            packed.unlink()
        if (added := folder / "state/subscriptions.json").exists():
            added.write_text(added.read_text().replace(HOOK, hook.url))
        if broker:
            self.environment["BROKER"] = broker.address

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def lines(self, name):
        return lines(path.read_text()) if (path := self.folder / name).exists() else []

    def restore_topics(self, topics):
        """A broker chooses a topic's id, so the new one takes the old one's place in the state."""
        with closing(sqlite3.connect(self.folder / "state/state.db")) as db, db:
            for name, topic in topics.items():
                self.broker.topic(topic["partitions"], name)
                old, new = topic["id"].encode(), self.broker.topic_id(name).encode()
                for lane, data in db.execute("SELECT * FROM positions").fetchall():
                    db.execute(
                        "REPLACE INTO positions VALUES (?, ?)", (lane, data.replace(old, new))
                    )
        self.feed(self.lines("records.jsonl"))

    def feed(self, records):
        """Publish `records` to the topics that they name, or else append them to the file."""
        if not self.broker:
            with (self.folder / "events.jsonl").open("a") as file:
                return file.writelines(json.dumps(record) + "\n" for record in records)
        with closing(KafkaProducer(bootstrap_servers=self.broker.address)) as producer:
            for record in records:
                key, value = (
                    record[n] and json.dumps(record[n]).encode() for n in ("key", "value")
                )
                producer.send(record["topic"], value, key, partition=record["partition"])
            producer.flush()

    def command(self, name, *options):
        result = subprocess.run(
            [*COMMAND, name, "graphvigil.yaml", *options], **self._place, capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()
        return lines(result.stdout.decode())

    @contextmanager
    def running(self, command=COMMAND):
        """Yields the API of a ready service, which must stop cleanly unless it was killed."""
        url, log = f"http://{self.environment['HTTP']}", self.folder / "log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*command, "run", "graphvigil.yaml"], **self._place, stdout=file, stderr=file
            )
        try:
            eventually(lambda: process.poll() is not None or get(f"{url}/readyz")[0] == 200, 600)
            assert process.poll() is None, log.read_text()
            api = Api(url, TOKEN)
            api.process = process
            yield api
            if process.returncode is None:
                process.terminate()
                assert process.wait(60) == 0, log.read_text()
            assert "Traceback" not in log.read_text(), log.read_text()
        finally:
            process.kill()
            process.wait()

    @property
    def _place(self):
        return {"cwd": self.folder, "env": os.environ | self.environment}


def picked(entry, *keys):
    return {key: entry.get(key) for key in keys}


def look(api, ids):
    """What the API shows of the nodes with those `ids`, and of everything else."""
    nodes, counts = {}, {}
    for name in ids:
        answer = api.session.get(f"{api.url}/api/v1/node", params={"id": name}, timeout=60)
        if answer.status_code != 200:
            continue
        node = answer.json()
        edges = [edge[:2] for edge in node["neighbourhood"]["edges"] if name in edge[:2]]
        peers = sorted({end for edge in edges for end in edge} - {name})
        nodes[name] = picked(node, "name", "label", "attrs") | {"peers": peers}
        for series in node["counts"]:
            if series["periods"] or series["unclosed"]:
                shown = picked(series, "periods", "observed", "expected", "unclosed")
                counts.setdefault(series["detector"], {})[name] = shown
    detectors = api.get("detectors")["detectors"]
    incident = "number incident detector kind status opened nodes acknowledged note".split()  # noqa: SIM905
    return {
        "nodes": nodes,
        "counts": counts,
        "detectors": {d["name"]: picked(d, "state", "problems") for d in detectors},
        "matches": {
            d["name"]: {
                " ".join(sorted(match["nodes"])): round(match["score"], 6)
                for match in api.get("matches", detector=d["name"], top=1000)["matches"]
            }
            for d in detectors
            if d.get("template") and d["state"] == "watching"
        },
        "incidents": [picked(i, *incident) for i in api.get("incidents", limit=1000)["incidents"]],
        "alerts": [
            picked(alert, "id", "incident", "detector", "kind", "status", "nodes")
            for alert in api.get("alerts", limit=1000)["alerts"]
        ],
        "rejected": [
            picked(record, "number", "reason", "event")
            for record in api.get("rejected", limit=1000)["rejected"]
        ],
        "subscriptions": {
            s["name"]: picked(s, "receiver", "origin", "filters", "parked")
            for s in api.get("subscriptions")["subscriptions"]
        },
    }
