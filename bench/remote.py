#!/usr/bin/env python3
"""Measure remote runs beside plain TCP. Started by `cargo xtask bench remote`, which passes the first two arguments.

The two take turns, and each figure is the best over the rounds: on a shared machine noise only adds time.
Exits 0 if every result is right and every target is met.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from engines import SECONDS, Case, Kernway
from measure import MODELS, at_least, at_most
from onnx import TensorProto, helper, numpy_helper, save

EXAMPLE = Path(__file__).parent.parent / "examples/digits"
PLAIN_TCP = [sys.executable, Path(__file__).with_name("plain_tcp.py")]
SHAPING = "tbf rate 1gbit burst 256kb latency 10ms"


@dataclass(frozen=True)
class Host:
    """An address, and the words that run a command where it is."""

    ip: str
    launcher: tuple[object, ...] = ()

    def call(self, *command: object) -> str:
        done = subprocess.run([*map(str, (*self.launcher, *command))], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr.strip()}")
        return done.stdout

    @contextmanager
    def running(self, *command: object) -> Iterator[tuple[int, str]]:
        """Gives the process id, and the last word of the first line that it prints."""
        words = [*map(str, (*self.launcher, *command))]
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as process,
        ):
            try:
                if not process.stdout or not (line := process.stdout.readline().split()):
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start: {log.read().strip()}")
                yield process.pid, line[-1]
            finally:
                process.terminate()


LOOPBACK = Host("127.0.0.1")


@dataclass(frozen=True)
class Link:
    """A client's way to a node, and to a plain TCP server beside it."""

    kernway: Path
    client: Host
    device: str
    plain_server: tuple[str, str]

    def on(self, verb: str, case: Case, *options: object) -> str:
        inputs = ("--inputs", case.inputs, "--threads", case.threads)
        return self.client.call(self.kernway, verb, case.model, *inputs, "--device", self.device, *options)

    def run_ms(self, case: Case, *options: object) -> float:
        return float(json.loads(self.on("bench", case, "--json", "--seconds", SECONDS, *options))["median_ms"])

    def plain_ms(self, size: int) -> float:
        return float(self.client.call(*PLAIN_TCP, "time", *self.plain_server, size)) * 1e3


@dataclass(frozen=True)
class Setup:
    kernway: Kernway
    cases: dict[str, Case]
    scratch: Path
    rounds: int
    bulk_bytes: int

    @contextmanager
    def link(self, client: Host, server: Host) -> Iterator[Link]:
        serve = (self.kernway.program, "serve", "--listen", f"{server.ip}:0", "--tls", "off")
        with server.running(*serve) as (_, node), server.running(*PLAIN_TCP, "serve", server.ip) as (_, port):
            yield Link(self.kernway.program, client, f"{node}/cpu", (server.ip, port))

    def compiled(self, case: Case) -> Case:
        module = self.scratch / "module.kwm"
        self.kernway.call("compile", case.model, "-o", module, "--no-cache", "--inputs", case.inputs)
        return replace(case, model=module)

    def checked_bytes(self, link: Link, case: Case, *options: object) -> int:
        """The size of a run's inputs and outputs. A remote result that differs is not worth timing."""
        here, there = self.scratch / "here.npz", self.scratch / "there.npz"
        self.kernway.on("run", case, "--output", here)
        link.on("run", case, "--output", there, *options)
        if here.read_bytes() != there.read_bytes():
            raise RuntimeError(f"with {case.inputs.name}, the remote outputs differ from the local ones")
        return sum(int(array.nbytes) for file in (case.inputs, here) for array in np.load(file).values())

    def lowest(self, *measures: Callable[[], float]) -> list[float]:
        rounds = [[measure() for measure in measures] for _ in range(self.rounds)]
        return [min(column) for column in zip(*rounds, strict=True)]


def sampling(scratch: Path, values: Any) -> Case:
    """A model that returns up to 64 of its input's values, so that a run is all transfer."""
    picks = np.linspace(0, values.size - 1, min(64, values.size), dtype=np.int64)
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, a.shape) for n, a in [("x", values), ("y", picks)])
    nodes, weights = [helper.make_node("Gather", ["x", "picks"], ["y"])], [numpy_helper.from_array(picks, "picks")]
    case = Case(scratch / f"sampling-{values.size}.onnx", scratch / f"sampling-{values.size}.npz", 1)
    graph = helper.make_graph(nodes, "sampling", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), case.model)
    np.savez(case.inputs, x=values)
    return case


def random_values(size: int, zeros: float = 0) -> Any:
    """Floats of random bits, with a share of them zero at random places."""
    random = np.random.default_rng(0)
    bits = random.integers(0, 1 << 32, size // 4, np.uint32)
    return np.where(random.random(bits.size, np.float32) < zeros, np.uint32(0), bits).view(np.float32)


def cost_over_bound(setup: Setup, link: Link, name: str, bulk_ms: float) -> float:
    case = setup.compiled(setup.cases[name])
    size = setup.checked_bytes(link, case)
    local, remote, round_trip = setup.lowest(
        lambda: setup.kernway.bench(case)["median_ms"], lambda: link.run_ms(case), lambda: link.plain_ms(1)
    )
    bound = local + bulk_ms * size / setup.bulk_bytes + 3 * round_trip
    print(f"| {name} | {size} | {local:.3f} | {remote:.3f} | {bound:.3f} | {round_trip:.3f} |", flush=True)
    return remote / bound


def loopback(setup: Setup) -> Iterator[bool]:
    """The same bits as a local run, at the cost of that run, its bytes at plain TCP's rate and 3 round trips."""
    with setup.link(LOOPBACK, LOOPBACK) as link:
        [bulk_ms] = setup.lowest(lambda: link.plain_ms(setup.bulk_bytes))
        print(f"plain TCP: {setup.bulk_bytes / bulk_ms / 1e3:.0f} MB/s")
        print("| Model | Bytes | Local, ms | Remote, ms | Bound, ms | TCP round trip, ms |\n" + "| --- " * 6 + "|")
        shares = {name: cost_over_bound(setup, link, name, bulk_ms) for name in setup.cases}
    yield from (at_most(f"{name}: remote / bound", share, 1) for name, share in shares.items())


def share_of_plain(setup: Setup, link: Link, zeros: float, *options: str) -> float:
    case = setup.compiled(sampling(setup.scratch, random_values(setup.bulk_bytes, zeros)))
    setup.checked_bytes(link, case, *options)
    ours, plain = setup.lowest(lambda: link.run_ms(case, *options), lambda: link.plain_ms(setup.bulk_bytes))
    print(f"Kernway {setup.bulk_bytes / ours / 1e3:.0f} MB/s, plain TCP {setup.bulk_bytes / plain / 1e3:.0f} MB/s")
    return plain / ours


def tls(setup: Setup) -> Iterator[bool]:
    """One large input over loopback, with and without TLS."""
    with setup.link(LOOPBACK, LOOPBACK) as link:
        print(f"without TLS / plain TCP: {share_of_plain(setup, link, 0, '--tls', 'off'):.3f}")
        yield at_least("with TLS / plain TCP", share_of_plain(setup, link, 0, "--tls", "on"), 0.6)


@contextmanager
def shaped_hosts() -> Iterator[tuple[Host, Host]]:
    """Two network namespaces on one cable. Each lasts as long as a process, so the machine's network is untouched."""
    with ExitStack() as stack:

        def namespace(parent: Host, ip: str, *options: str) -> tuple[int, Host]:
            holder = parent.running("unshare", *options, "--net", "sh", "-c", "echo ready; exec sleep infinity")
            process, _ = stack.enter_context(holder)
            return process, Host(ip, ("nsenter", "--target", process, "--user", "--net", "--preserve-credentials"))

        _, client = namespace(LOOPBACK, "10.77.0.1", "--user", "--map-root-user")
        process, server = namespace(client, "10.77.0.2")
        client.call(*f"ip link add eth0 type veth peer name eth0 netns {process}".split())
        for host in (client, server):
            host.call(*f"ip address add {host.ip}/24 dev eth0".split())
            host.call(*"ip link set eth0 up".split())
            host.call(*f"tc qdisc add dev eth0 root {SHAPING}".split())
        yield client, server


def shaped(setup: Setup) -> Iterator[bool]:
    """One large input between two namespaces at 1 Gbit/s, with the defaults there: TLS, and `auto` compression."""
    with shaped_hosts() as hosts, setup.link(*hosts) as link:
        yield at_least("random data / plain TCP", share_of_plain(setup, link, 0, "--tls", "on"), 0.95)
        yield at_least("90% zeros / plain TCP", share_of_plain(setup, link, 0.9, "--tls", "on"), 3)


PARTS = {part.__name__: part for part in (loopback, tls, shaped)}
SMALL_MODELS = ["tiny", "digits"]


def main() -> int:
    models = [*SMALL_MODELS, *MODELS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("kernway", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("names", nargs="*", help=f"parts ({', '.join(PARTS)}) or single models ({', '.join(models)})")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--megabytes", type=int, default=64, help="the size of a bulk transfer")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - {*PARTS, *models}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    chosen = {"loopback" if name in models else name for name in args.names} or set(PARTS)

    met: list[bool] = []
    with tempfile.TemporaryDirectory() as folder:
        # The node makes its key and its cache here, and the client finds that key.
        os.environ |= {"XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder}
        for name in ("KERNWAY_NODES", "KERNWAY_KEY_FILE", "KERNWAY_TLS", "KERNWAY_COMPRESSION"):
            os.environ.pop(name, None)
        cases = {
            "tiny": sampling(Path(folder), random_values(16)),
            "digits": Case(EXAMPLE / "digits.onnx", EXAMPLE / "zero_to_nine.npz", args.threads),
            **{name: Case(args.folder / f"{name}.onnx", args.folder / f"{name}.npz", args.threads) for name in MODELS},
        }
        cases = {name: case for name, case in cases.items() if name in args.names} or cases
        setup = Setup(Kernway(args.kernway), cases, Path(folder), args.rounds, args.megabytes * 10**6)
        print(setup.kernway.call("devices"), end="")
        for name in filter(chosen.__contains__, PARTS):
            print(f"\n## {name}: {PARTS[name].__doc__}", flush=True)
            try:
                met += PARTS[name](setup)
            except (RuntimeError, OSError) as failure:
                print(f"FAILED: {failure}")
                met.append(False)
    print(f"\n{sum(met)} of {len(met)} targets met")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
