"""A real PostgreSQL server on loopback, with its data in a temporary folder."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs.broker import free_port

PASSWORD = "pw-hunter2"
_ADMIN = "admin"
_USER = "postgres" if os.geteuid() == 0 else None
"""Its programs refuse to run as root."""


def programs():
    """The folder of PostgreSQL's server programs, which Debian keeps off the PATH; or None."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Postgres:
    """The states are made by an ordinary user, who needs a password."""

    def __init__(self):
        self.port, self._schemas = free_port(), itertools.count()
        self._folder = Path(tempfile.mkdtemp(prefix="graphvigil-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if _USER:
            shutil.chown(self._folder, _USER)
        self._run("initdb", "-U", _ADMIN, "--pwfile=password", "-A", "scram-sha-256", "-NEUTF8")
        self.start()
        self.execute(f"CREATE USER vigil PASSWORD '{PASSWORD}'", database="postgres")
        self.execute("CREATE DATABASE vigil OWNER vigil", database="postgres")

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k ''"
        self._run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)

    def stop(self):
        """As a crash would."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def state(self):
        """The address of a new, empty state."""
        server = f"vigil:{PASSWORD}@127.0.0.1:{self.port}"
        return f"postgresql://{server}/vigil?schema=s{next(self._schemas)}"

    def execute(self, statement, state="=public", database="vigil"):
        """As the superuser, in the schema of a `state`. Returns any rows."""
        login = {"host": "127.0.0.1", "port": self.port, "user": _ADMIN, "password": PASSWORD}
        login["options"] = f"-c search_path={state.rpartition('=')[2]}"
        with psycopg.connect(**login, dbname=database, autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=_USER, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
