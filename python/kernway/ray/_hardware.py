"""What an actor asks Ray for, and what it finds where Ray has put it."""

import math
from dataclasses import dataclass
from typing import Any

import ray

from .. import _native
from ..errors import InvalidInputError, UnavailableError

# Ray counts these as "GPU", and hides from an actor those that are not its own.
GPU_KINDS = ("cuda", "hip")
NODE_LABEL = "ray.io/node-id"


@dataclass(frozen=True)
class Place:
    """Where this actor runs its model."""

    device: str
    target: str
    threads: int

    @staticmethod
    def here() -> "Place":
        # Ray only counts cores, so an actor that took all of them would slow its neighbours.
        threads = max(1, math.floor(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
        for kind in GPU_KINDS if ray.get_gpu_ids() else ["cpu"]:
            for device, target in best_targets(kind).items():
                return Place(device, target, threads)
        raise UnavailableError(
            f"Ray gave this actor a GPU on {ray.util.get_node_ip_address()}, where Kernway finds none through CUDA or "
            "HIP; run `kernway doctor` there, or pass num_gpus=0 to use the CPUs"
        )


def best_targets(kind: str) -> dict[str, str]:
    """This process's devices of one kind. Unlike `kernway.devices`, it opens no other driver."""
    return {device: targets[0] for device, _, targets, *_ in _native.local_devices(kind) if targets}


def connect() -> None:
    """Starts or joins a cluster, as Ray's own libraries do."""
    if not ray.is_initialized():
        ray.init()


def check_amounts(**amounts: float | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise InvalidInputError(f"{name} must be a number from 0 up, not {amount!r}")


def actor_resources(num_cpus: float, num_gpus: float | None) -> dict[str, float]:
    check_amounts(num_cpus=num_cpus, num_gpus=num_gpus)
    connect()
    if num_gpus is None:
        num_gpus = min(1, ray.cluster_resources().get("GPU", 0))
    return {"num_cpus": num_cpus, "num_gpus": num_gpus}


def beside_this_process() -> dict[str, Any]:
    """Options for an actor that needs this machine's files. It goes elsewhere only if this machine has gone."""
    connect()
    own = {NODE_LABEL: ray.get_runtime_context().get_node_id()}
    return {"num_cpus": 0, "label_selector": own, "fallback_strategy": [{"label_selector": {}}]}
