"""The mean of a dataset, from Dask workers that each mount the file. Usage: dask_mean.py FILE DATASET"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker

TASKS = 8


class Mount(WorkerPlugin):
    """Mounts the file on every worker, also on those that join later."""

    name = "h5mount"

    def __init__(self, source: Path) -> None:
        self.source = source.resolve()

    def setup(self, worker: Worker) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="h5mount-"))
        subprocess.run(["h5mount", "--cache-size", "256M", self.source, self.path], check=True)

    def teardown(self, worker: Worker) -> None:
        subprocess.run(["h5mount", "-u", self.path], check=True)
        self.path.rmdir()


def on_this_worker(name: str) -> Path:
    mount = get_worker().plugins[Mount.name]
    assert isinstance(mount, Mount)
    return mount.path / name


def selections(dataset: str) -> list[str]:
    """Cuts between chunks, along the axis that has the most, so that no chunk is decoded twice."""
    info = json.loads(on_this_worker(f"{dataset}.info").read_text())
    shape = info["shape"]
    chunks = info.get("chunks") or [1, *shape[1:]]
    axis = int(np.argmax(np.divide(shape, chunks)))
    step = chunks[axis] * int(np.ceil(shape[axis] / chunks[axis] / TASKS))
    return [f"{dataset}@{':,' * axis}{start}:{start + step}" for start in range(0, shape[axis], step)]


def sum_and_count(selection: str) -> tuple[float, int]:
    values = np.load(on_this_worker(f"{selection}.npy"))
    return float(values.sum(dtype="f8")), values.size


def main(source: str, dataset: str) -> None:
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        client.register_plugin(Mount(Path(source)))
        try:
            parts = client.gather(client.map(sum_and_count, client.submit(selections, dataset).result()))
        finally:
            client.unregister_worker_plugin(Mount.name)
    print(sum(total for total, _ in parts) / sum(count for _, count in parts))


if __name__ == "__main__":
    main(*sys.argv[1:])
