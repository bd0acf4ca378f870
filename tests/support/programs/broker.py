"""A real Apache Kafka on loopback, from its Maven Central jars. `make broker` runs this."""

import base64
import itertools
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from tests.support.programs.jars import KAFKA, ROOT, fetch, missing_program

__all__ = ["ROOT", "Broker", "free_port", "missing_program"]
USER, PASSWORD = "watcher", "not-a-real-secret"
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 16
_turns = itertools.count(random.SystemRandom().randrange(1200))


def free_port():
    """A port that stays free: parallel workers have ports of their own, below those that the
    system hands out."""
    while True:
        port = 12_000 + 16 * (next(_turns) % 1200) + _WORKER
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Broker:
    """With `secure`, it also listens with TLS, which needs a client certificate, and with SASL.

    `properties` take the place of all its own.
    """

    def __init__(self, folder, port=None, secure=False, properties=None):
        fetch(KAFKA)
        self.folder, self.port = Path(folder), port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        protocols = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"] * secure
        self.addresses = {"PLAINTEXT": self.address}
        self.addresses |= {name: f"127.0.0.1:{free_port()}" for name in protocols}
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        controller = f"127.0.0.1:{free_port()}"
        own = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.bootstrap.servers": controller,
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": f"{listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in self.addresses)]
            ),
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8_000_000,
        }
        properties = properties or own | (self._security() if secure else {})
        self._settings = self.folder / "server.properties"
        self._settings.write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        options = [f"--cluster-id={cluster}", "-c", self._settings]
        options += ["--standalone"] * ("controller.quorum.voters" not in properties)
        options += ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
        if self._java("kafka.tools.StorageTool", "format", *options).wait():
            raise RuntimeError(f"Kafka did not format its storage:\n{self._log()[-3000:]}")

    def start(self):
        self.process = self._java("kafka.Kafka", self._settings)
        deadline = time.time() + 120
        while "Kafka Server started" not in self._log():
            if self.process.poll() is not None or time.time() > deadline:
                self.stop()
                raise RuntimeError(f"Kafka did not start:\n{self._log()[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.address)

    def topic(self, partitions=3, name=None, **configs):
        """Create a topic, and wait until it can be written to. `configs` have `_` for dots."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
            layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
            admin.create_topics({name: layout})
        with KafkaConsumer(bootstrap_servers=self.address, allow_auto_create_topics=False) as probe:
            probe.end_offsets([TopicPartition(name, number) for number in range(partitions)])
        return name

    def topic_id(self, topic):
        with self.admin() as admin:
            return str(admin.describe_topics([topic])[0]["topic_id"])

    def read(self, topic):
        """Every record that the topic holds now."""
        with KafkaConsumer(
            bootstrap_servers=self.address, auto_offset_reset="earliest", fetch_max_wait_ms=20
        ) as reader:
            partitions = [TopicPartition(topic, n) for n in reader.partitions_for_topic(topic)]
            reader.assign(partitions)
            ends, records = reader.end_offsets(partitions), []
            while any(reader.position(partition) < ends[partition] for partition in partitions):
                records += itertools.chain.from_iterable(reader.poll(100).values())
            return records

    def _java(self, *arguments):
        with (self.folder / "kafka.log").open("w") as log:
            command = [
                "java",
                "-Xmx512m",
                "-XX:TieredStopAtLevel=1",
                "-cp",
                KAFKA / "*",
                *arguments,
            ]
            return subprocess.Popen(command, stdout=log, stderr=log)

    def _log(self):
        return (self.folder / "kafka.log").read_text()

    def _security(self):
        self.certificate, self.key = self.folder / "certificate.pem", self.folder / "key.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker".split()  # noqa: SIM905
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.key, "-out", self.certificate]
        subprocess.run(["openssl", *request, *names, *files], check=True, capture_output=True)
        store = self.folder / "store.pem"
        store.write_text(self.key.read_text() + self.certificate.read_text())
        security = "org.apache.kafka.common.security"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                f'{security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                f"{security}.scram.ScramLoginModule required;"
            ),
        }


def main():
    if program := missing_program():
        sys.exit(f"The broker needs Java 17 or later and Maven, but `{program}` is not installed.")
    try:
        socket.create_server(("127.0.0.1", 9092)).close()
    except OSError:
        sys.exit("Something already listens on 127.0.0.1:9092.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(folder, 9092).start()
        try:
            broker.topic(3, "graph-events")
            broker.topic(1, "graph-alerts")
            print(f"Kafka is on {broker.address}, with topics graph-events and graph-alerts.")
            print("Ctrl-C stops it and deletes its data.", flush=True)
            broker.process.wait()
        except KeyboardInterrupt:
            pass
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
