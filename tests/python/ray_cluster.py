"""Runs the Ray driver on a local cluster, and kills a worker and its fixbay halfway.

usage: ray_cluster.py DRIVER_ARGUMENT...

Ray asks cloud metadata addresses when it starts, so this refuses to run with a network.
"""

import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

assert [
    name
    for _, name in socket.if_nameindex()
    if name != "lo" and "tun" not in name and "sit" not in name
] == []
(Path.home() / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ["PYTHONPATH"] = str(Path(__file__).parents[2] / "examples")
sys.path.insert(0, os.environ["PYTHONPATH"])

import ray
import ray_run


def kill_a_worker():
    """The `fixbay` on PATH notes its own id and its worker's, and waits for this once."""
    noted = Path.home() / "started"
    while not noted.exists() or not noted.read_text().endswith("\n"):
        time.sleep(0.05)
    for process in reversed(noted.read_text().split()):
        os.kill(int(process), signal.SIGKILL)
    print("killed a worker", flush=True)


ray.init(
    address="local",
    num_cpus=2,
    include_dashboard=False,
    object_store_memory=100 << 20,
    _node_ip_address="127.0.0.1",
)
threading.Thread(target=kill_a_worker, daemon=True).start()
status = ray_run.main()
ray.shutdown()
sys.exit(status)
