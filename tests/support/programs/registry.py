"""A real schema registry on loopback: Apicurio, through its Confluent-compatible API."""

import io
import json
import subprocess

import fastavro
import requests

from tests.support.programs.broker import free_port
from tests.support.programs.jars import REGISTRY, fetch
from tests.support.running import eventually, get


class Registry:
    """It keeps its schemas in memory, so `start` registers again those that it had."""

    def __init__(self, folder):
        self._log, self._port, self._registered = folder / "registry.log", free_port(), []
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"
        self._session = requests.Session()
        self._session.trust_env = False

    def start(self):
        (jar,) = fetch(REGISTRY).glob("*-runner.jar")
        options = {"http.host": "127.0.0.1", "http.port": self._port, "log.level": "WARN"}
        flags = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        flags += [f"-Dquarkus.{name}={value}" for name, value in options.items()]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                ["java", *flags, "-jar", jar], cwd=self._log.parent, stdout=log, stderr=log
            )
        eventually(lambda: self.process.poll() or get(f"{self.url}/subjects")[0] == 200, 300)
        assert self.process.poll() is None, self._log.read_text()
        for subject, body, number in self._registered:
            assert self._post(subject, body) == number
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def number_of(self, subject, schema, kind="AVRO", references=()):
        """Registers a schema, and returns its id."""
        body = {"schema": json.dumps(schema), "schemaType": kind, "references": list(references)}
        number = self._post(subject, body)
        self._registered.append((subject, body, number))
        return number

    def register(self, subject, schema, kind="AVRO", references=(), named=None):
        """Returns what makes a framed record of a value. `named` has the schemas referred to."""
        number = self.number_of(subject, schema, kind, references)
        frame = b"\0" + number.to_bytes(4)
        if kind == "JSON":
            return lambda value: frame + json.dumps(value).encode()
        parsed = fastavro.parse_schema(schema, {} if named is None else named)

        def framed(value):
            fastavro.schemaless_writer(record := io.BytesIO(), parsed, value)
            return frame + record.getvalue()

        return framed

    def _post(self, subject, body):
        answer = self._session.post(
            f"{self.url}/subjects/{subject}/versions", json=body, timeout=60
        )
        assert answer.status_code == 200, answer.text
        return answer.json()["id"]
