"""A private Ray cluster of two nodes, sentences, and ONNX Runtime's embeddings: for `ray_data.py` and the tests."""

import os
import random
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
BATCH_SIZE = 32
STORE_BYTES = 600 << 20
PARTS = [
    "the a every some this our their another".split(),
    "old quiet clever hungry young famous tired careful angry polite busy lucky".split(),
    "farmer pilot teacher doctor fox child sailor judge painter engineer tourist baker".split(),
    "found painted sold repaired carried watched measured borrowed lost cleaned built described".split(),
    "a boat,the bridge,two lamps,an engine,the old map,some bread,a violin,the garden gate,it".split(","),
]


def prepare(kernway: Path, folder: Path) -> None:
    """Sets this process's variables, which the cluster inherits. Ray reads some as it is imported, so call it first."""
    assert "ray" not in sys.modules
    home = Path.home()
    for name, usual in [("HF_HOME", ".cache/huggingface"), ("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo")]:
        os.environ.setdefault(name, str(home / usual))
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with its usage statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    sys.path.insert(0, str(EXAMPLES / "clusters"))
    # Each worker imports Ray anew, which takes several times as long without stored bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in ["KERNWAY_NODES", "KERNWAY_KEY_FILE", "RAY_ADDRESS", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"]:
        os.environ.pop(name, None)
    os.environ |= {
        "HOME": str(folder),
        "PATH": f"{kernway.resolve().parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        # It would still report that they are off.
        "RAY_USAGE_STATS_REPORT_URL": "",
        # Whatever its name says, this keeps Ray on loopback, and from looking up its route to a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
        # With no dashboard nobody reads these, and every process of the cluster would spend time on them.
        "RAY_enable_metrics_collection": "0",
        "RAY_task_events_report_interval_ms": "0",
        "OMP_NUM_THREADS": "1",
    }


@contextmanager
def two_nodes(kernway: Path, relays_output: bool = True) -> Iterator[Any]:
    """Each has one CPU, and its own raylet and object store. Relaying output takes a process that polls logs."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        prepare(kernway, Path(folder))
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            add_node(cluster, include_dashboard=False, no_monitor=True, include_log_monitor=relays_output)
            add_node(cluster, include_log_monitor=False)
            ray.init(cluster.address, logging_level="ERROR")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def add_node(cluster: Any, **options: Any) -> Any:
    return cluster.add_node(node_ip_address="127.0.0.1", object_store_memory=STORE_BYTES, **options)


def sentences(count: int, clauses: int) -> list[str]:
    """Seeded. A clause and its comma are about seven tokens."""
    choose = random.Random(0).choice
    return [", and ".join(" ".join(map(choose, PARTS)) for _ in range(clauses)) + "." for _ in range(count)]


def batches(texts: list[str]) -> list[dict[str, list[str]]]:
    return [{"text": texts[start : start + BATCH_SIZE]} for start in range(0, len(texts), BATCH_SIZE)]


def peer(model: Path | str) -> Any:
    # It would report to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options)


def reference(texts: list[str]) -> Any:
    from embedding import REPOSITORY, Tokenize, pool
    from huggingface_hub import hf_hub_download

    session, tokenize = peer(hf_hub_download(REPOSITORY, "onnx/model.onnx")), Tokenize()
    feeds = map(tokenize, batches(texts))
    return np.concatenate([pool({"last_hidden_state": session.run(None, it)[0]}, it)["embedding"] for it in feeds])


class KillOnce:
    """Wraps a `preprocess`. The first worker to meet the row of this `id` gets SIGKILL, and leaves `marker`."""

    def __init__(self, preprocess: Any, row: int, marker: Path) -> None:
        self.preprocess, self.row, self.marker = preprocess, row, marker

    def __call__(self, batch: dict[str, Any]) -> Any:
        if self.row in batch["id"] and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return self.preprocess(batch)


def dataset(texts: list[str], block_rows: int) -> Any:
    """With the columns `id` and `text`. A block is a task, and so the most that a death can lose."""
    import pyarrow
    import ray

    table = pyarrow.table({"id": np.arange(len(texts)), "text": texts})
    starts = range(0, len(texts), block_rows)
    # `from_arrow` would start a worker on each node, only to read the blocks' sizes.
    return ray.data.from_blocks([table.slice(start, block_rows) for start in starts])


def columns(results: Any) -> dict[str, Any]:
    """A dataset's, in the order of its `id`."""
    parts = list(results.iter_batches(batch_size=None))
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {name: column[np.argsort(joined["id"])] for name, column in joined.items()}
