"""Runs a script as two gloo processes on 127.0.0.1."""

import os
import socket
import subprocess
import sys


def run(script, folder):
    """The exit codes. Each process gets the folder as its argument, and writes its errors to RANK.log there."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    common |= {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = []
    try:
        for rank in "01":
            with open(folder / f"{rank}.log", "w") as log:
                environment = os.environ | common | {"RANK": rank, "LOCAL_RANK": rank}
                processes.append(subprocess.Popen([sys.executable, script, folder], env=environment, stderr=log))
        return [process.wait(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
