"""Fetches Apache Kafka and a schema registry from Maven Central, once. Run it to fetch both."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[3]
KAFKA, REGISTRY = ROOT / ".kafka", ROOT / ".registry"
APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


def missing_program(jars=KAFKA):
    needed = ["java"] + ["mvn"] * (not jars.exists())
    return next((program for program in needed if not shutil.which(program)), None)


def fetch(jars):
    """The folder appears only once it is whole, and one process at a time fills it."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars.exists():
            return jars
        with tempfile.TemporaryDirectory(prefix=".kafka-", dir=ROOT) as folder:
            if jars == KAFKA:
                goal = "-f", ROOT / "configs/kafka/pom.xml", "dependency:copy-dependencies"
            else:
                goal = "dependency:copy", f"-Dartifact={APICURIO}"
            command = ["mvn", "-q", "-B", *goal, f"-DoutputDirectory={folder}/jars"]
            subprocess.run(command, check=True, cwd=folder)
            for archive in Path(folder, "jars").glob("*.tar.gz"):
                subprocess.run(["tar", "xzf", archive], check=True, cwd=archive.parent)
                archive.unlink()
            Path(folder, "jars").rename(jars)
    return jars


if __name__ == "__main__":
    fetch(KAFKA)
    fetch(REGISTRY)
