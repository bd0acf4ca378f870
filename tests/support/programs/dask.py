"""A real Dask scheduler and some worker processes, on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from distributed import Client

from tests.support.programs.broker import free_port


@contextmanager
def dask_cluster(folder, workers=2):
    port, processes = free_port(), []
    address = f"tcp://127.0.0.1:{port}"
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["dask_worker", address, "--nthreads=1", "--no-nanny", f"--local-directory={folder}"]

    def start(module, *options):
        command = [sys.executable, "-m", f"distributed.cli.{module}", *options, *common]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        scheduler = start("dask_scheduler", f"--port={port}")
        started = [start(*worker) for _ in range(workers)]
        with Client(address, timeout=180, set_as_default=False) as client:
            client.wait_for_workers(workers, 180)
        yield SimpleNamespace(
            address=address, scheduler=scheduler, workers=started, add_worker=lambda: start(*worker)
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()
