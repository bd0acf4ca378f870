"""A real Dask scheduler and two worker processes, on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from distributed import Client

from tests.support.programs.broker import free_port


@contextmanager
def dask_cluster(folder):
    port, processes = free_port(), []
    address = f"tcp://127.0.0.1:{port}"
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["dask_worker", address, "--nthreads=1", "--no-nanny", f"--local-directory={folder}"]
    try:
        for module, *options in (["dask_scheduler", f"--port={port}"], worker, worker):
            command = [sys.executable, "-m", f"distributed.cli.{module}", *options, *common]
            processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        yield SimpleNamespace(address=address, scheduler=processes[0], workers=processes[1:])
    finally:
        for process in processes:
            process.kill()
            process.wait()
