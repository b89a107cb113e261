"""Embed sentences with Ray Data on a local cluster of two nodes, beside two plain processes.

The target is 85% of their rate while one of Ray's workers is killed. Each side is timed from asking for its workers
to holding every embedding, with the model compiled beforehand and one thread to a worker.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from ray_rig import BATCH_SIZE, KillOnce, batches, columns, dataset, reference, sentences, two_nodes

TARGET = 0.85
TOLERANCE = 1e-4
BLOCK_ROWS = 4 * BATCH_SIZE
# ONNX Runtime checks one sentence in so many, and the plain processes check all of Ray's.
SAMPLING = 10


def embed_plainly(module: Path, tokenize: Any, texts: list[str]) -> Any:
    import kernway
    from embedding import pool

    session = kernway.load(module, threads=1)
    return np.concatenate([pool(session(feed), feed)["embedding"] for feed in map(tokenize, batches(texts))])


def with_processes(module: Path, tokenize: Any, texts: list[str]) -> Any:
    halves = [texts[: len(texts) // 2], texts[len(texts) // 2 :]]
    with multiprocessing.get_context("spawn").Pool(2) as processes:
        return np.concatenate(processes.starmap(embed_plainly, [(module, tokenize, half) for half in halves], 1))


def with_ray(model: Any, preprocess: Any, texts: list[str]) -> Any:
    import kernway.ray
    from embedding import pool

    rows = dataset(texts, BLOCK_ROWS)
    results = kernway.ray.predict(rows, model, actors=2, batch_size=BATCH_SIZE, preprocess=preprocess, postprocess=pool)
    return columns(results)["embedding"]


def measure(texts: list[str], rounds: int) -> bool:
    import kernway
    import kernway.ray
    from embedding import MODEL, Tokenize

    module, marker, tokenize = Path.home() / "model.kwm", Path.home() / "killed", Tokenize()
    kernway.compile(MODEL).save(module)
    model = kernway.ray.SharedModel(MODEL)
    # This also starts the actors with which Ray Data keeps its books, once for a cluster.
    with_ray(model, tokenize, texts[: 2 * BLOCK_ROWS])
    expected = reference(texts[::SAMPLING])
    print(f"{len(texts)} sentences of about {tokenize({'text': texts[:256]})['attention_mask'].sum() / 256:.0f} tokens")

    sides: dict[str, Any] = {
        "two plain processes": lambda: with_processes(module, tokenize, texts),
        "Ray Data": lambda: with_ray(model, tokenize, texts),
        "Ray Data, one worker killed": lambda: with_ray(model, KillOnce(tokenize, len(texts) // 2, marker), texts),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        results = []
        for name, embed in sides.items():
            start = time.perf_counter()
            results.append(embed())
            times[name].append(time.perf_counter() - start)
            np.testing.assert_allclose(results[-1][::SAMPLING], expected, rtol=0, atol=TOLERANCE)
            np.testing.assert_allclose(results[-1], results[0], rtol=0, atol=TOLERANCE)
        assert marker.exists(), "no worker was killed"
        marker.unlink()
    rates = [len(texts) / statistics.median(seconds) for seconds in times.values()]
    for (name, seconds), rate in zip(times.items(), rates, strict=True):
        print(f"{name:28} {rate:7.1f} a second {rate / rates[0]:6.1%}; seconds:", *(f"{one:.1f}" for one in seconds))
    return rates[-1] >= TARGET * rates[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernway", type=Path, help="the command; the package must be importable")
    parser.add_argument("--sentences", type=int, default=10_000)
    parser.add_argument("--clauses", type=int, default=4, help="in a sentence, each of about seven tokens")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with two_nodes(args.kernway, relays_output=False):
        is_met = measure(sentences(args.sentences, args.clauses), args.rounds)
    print(f"the target of {TARGET:.0%} is {'met' if is_met else 'missed'}")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
