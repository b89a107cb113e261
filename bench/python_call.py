"""What one call from Python costs on tiny models, beside ONNX Runtime. The target is no more than its.

usage: python_call.py target/release/kernway, after `cargo build --release -p kernway-python`
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

ROUNDS, CALLS = 30, 1000
MODELS = {
    "one operator": "g (float[1, 8] a) => (float[1, 8] y) { y = Relu(a) }",
    "three inputs, two outputs": """g (float[n, 8] a, float[8, 8] b, float[8] c) => (float[n, 8] y, int64[n, 1] z) {
        p = MatMul(a, b)  y = Add(p, c)  z = ArgMax<axis = 1>(y)
    }""",
}


def least_microseconds(sessions: list[Any], feed: dict[str, Any]) -> list[float]:
    timers = [timeit.Timer("session.run(None, feed)", globals={"session": one, "feed": feed}) for one in sessions]
    rounds = [[timer.timeit(CALLS) for timer in timers] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def measure() -> bool:
    import kernway

    is_met, random = True, np.random.default_rng(0)
    print(f"{'model':26} {'threads':>7} {'Kernway':>10} {'ONNX Runtime':>13}")
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}').SerializeToString()
        for threads in 1, 2:
            sessions = []
            for library in kernway, onnxruntime:
                options = library.SessionOptions()
                options.intra_op_num_threads = threads
                sessions.append(library.InferenceSession(model, options))
            shapes = {one.name: [1 if size == "n" else size for size in one.shape] for one in sessions[1].get_inputs()}
            feed = {port: random.standard_normal(shape, np.float32) for port, shape in shapes.items()}
            for found, expected in zip(*(session.run(None, feed) for session in sessions), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-5)
            ours, theirs = least_microseconds(sessions, feed)
            print(f"{name:26} {threads:7} {ours:7.2f} µs {theirs:10.2f} µs")
            is_met &= ours <= theirs
    return is_met


if __name__ == "__main__":
    extension = Path(sys.argv[1]).with_name("libkernway_python" + (".dylib" if sys.platform == "darwin" else ".so"))
    with tempfile.TemporaryDirectory() as folder:
        stage = Path(__file__).resolve().parent.parent / "tests/python/package/stage.py"
        subprocess.run([sys.executable, stage, folder, extension], check=True)
        sys.path.insert(0, folder)
        sys.exit(not measure())
