"""Kernway's nodes on the machines of a Ray cluster."""

import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import ray

from .._devices import Device, devices
from ..errors import UnavailableError
from ._hardware import NODE_LABEL, check_amounts, connect

STOP_SECONDS = 10


class NodeKeeper:
    """An actor that holds a node's standard input, so the node ends with it, however it dies."""

    def start(self, key: str) -> str:
        host = ray.util.get_node_ip_address()
        folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()]
        command = shutil.which("kernway", path=os.pathsep.join(folders))
        if command is None:
            raise UnavailableError(f"the kernway command is not on the PATH of {host}; install Kernway's wheel there")
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        arguments = [command, "serve", "--quiet", "--attached", "--listen", listen]
        self._node = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._node.stdin and self._node.stdout
        print(key, file=self._node.stdin, flush=True)
        line = self._node.stdout.readline()
        if not line.startswith("listening on "):
            raise UnavailableError(f"the node on {host} ended with status {self._node.wait()}; its log says why")
        return line.split()[2]

    def stop(self) -> None:
        self._node.communicate()


class Nodes:
    """A node on each machine of the cluster, with a new key, until `close` or the end of this process.

    Each holds `num_cpus` and `num_gpus` of its machine, by default all that it has, and sees only those GPUs. Machines
    that have fewer, or none of either, are left out. `timeout` is the seconds to wait for them to be free.
    """

    def __init__(self, *, num_cpus: float | None = None, num_gpus: float | None = None, timeout: float = 120) -> None:
        check_amounts(num_cpus=num_cpus, num_gpus=num_gpus, timeout=timeout)
        connect()
        keeper: Any = ray.remote(NodeKeeper)
        shares = {machine["NodeID"]: _share(machine, num_cpus, num_gpus) for machine in ray.nodes()}
        keepers = [keeper.options(label_selector={NODE_LABEL: id}, **it).remote() for id, it in shares.items() if it]
        if not keepers:
            raise UnavailableError(f"no machine of the Ray cluster has enough; in all it has {ray.cluster_resources()}")
        folder = tempfile.mkdtemp(prefix="kernway-job-")
        # Tied to the class, so that devices outlive an object that nobody keeps.
        self._close = weakref.finalize(Nodes, _stop, keepers, folder, os.getpid())
        key = secrets.token_hex(32)
        self.key_file = Path(folder).absolute() / "key"
        """Only this user can read it."""
        try:
            self.key_file.touch(0o600)
            self.key_file.write_text(key + "\n")
            self.addresses: list[str] = _gather([keeper.start.remote(key) for keeper in keepers], timeout)
            """Each node's `HOST:PORT`."""
        except BaseException:
            # Those that wait for a place would hold up an orderly stop.
            for each in keepers:
                ray.kill(each)
            self.close()
            raise

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which the `kernway` command, or its OpenCL driver, uses these nodes."""
        return {"KERNWAY_NODES": ",".join(self.addresses), "KERNWAY_KEY_FILE": str(self.key_file)}

    def devices(self, kind: str | None = None) -> list[Device]:
        """The nodes' devices, or those of a kind such as `cuda`, for `kernway.tune` and `kernway.load`."""
        found = (info.device for info in devices(self.addresses, key_file=self.key_file) if "/" in info.device.name)
        return [device for device in found if kind in (None, device.name.partition("/")[2].partition(":")[0])]

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _share(machine: dict[str, Any], num_cpus: float | None, num_gpus: float | None) -> dict[str, float] | None:
    cpus, gpus = (machine["Resources"].get(name, 0) for name in ("CPU", "GPU"))
    share = {"num_cpus": cpus if num_cpus is None else num_cpus, "num_gpus": gpus if num_gpus is None else num_gpus}
    fits = share["num_cpus"] <= cpus and share["num_gpus"] <= gpus
    return share if machine["Alive"] and cpus + gpus > 0 and fits else None


def _gather(starts: list[Any], timeout: float) -> list[str]:
    _, late = ray.wait(starts, num_returns=len(starts), timeout=timeout)
    if late:
        raise UnavailableError(
            f"{len(late)} of {len(starts)} nodes had not started after {timeout:g} s, most likely because other work "
            "holds their machines; ask for fewer CPUs or GPUs, or wait longer"
        )
    return list(ray.get(starts))


def _stop(keepers: list[Any], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    # Without Ray the actors have gone already, and a call would start another cluster.
    if ray.is_initialized():
        ray.wait([keeper.stop.remote() for keeper in keepers], num_returns=len(keepers), timeout=STOP_SECONDS)
        for keeper in keepers:
            ray.kill(keeper)
    shutil.rmtree(folder, ignore_errors=True)
