"""Devices, here and on nodes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from . import _native
from .errors import InputTypeError

Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Device:
    """A device's name, as the command line spells it, and for one on a node how to reach it.

    What is left as `None` comes from `KERNWAY_KEY_FILE`, `KERNWAY_TLS` and `KERNWAY_COMPRESSION`.
    """

    name: str
    key_file: Path | None = field(default=None, kw_only=True)
    tls: bool | None = field(default=None, kw_only=True)
    compression: str | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class DeviceInfo:
    """What a device is. `targets` are those that run on it, fastest first; `load` counts a node's users and runs."""

    device: Device
    description: str
    targets: list[str]
    memory_bytes: int
    load: int | None


def devices(
    nodes: str | Iterable[str] | None = None, *, key_file: Path | None = None, tls: bool | None = None
) -> list[DeviceInfo]:
    """This machine's devices, followed by those of `nodes`, which by default are those in `KERNWAY_NODES`."""
    found = [DeviceInfo(Device(row[0]), *row[1:]) for row in _native.local_devices(None)]
    names = nodes if nodes is None or isinstance(nodes, str) else ",".join(nodes)
    if names != "":
        pool = Device(names or "", key_file=key_file, tls=tls)
        found += [DeviceInfo(replace(pool, name=row[0]), *row[1:]) for row in _native.node_devices(pool)]
    return found


def resolve(device: str | Device) -> Device:
    """One device. `any/KIND` becomes the least busy of that kind among `KERNWAY_NODES`."""
    if not isinstance(device, Device):
        # PyTorch's devices print as ours do.
        if not isinstance(device, str) and not hasattr(device, "type"):
            raise InputTypeError(f"a device must be a name such as 'cuda:0' or a kernway.Device, not {device!r}")
        device = Device(str(device))
    if device.name.startswith("any/"):
        return replace(device, name=_native.choose_device(device.name.removeprefix("any/"), replace(device, name="")))
    return replace(device, name="cuda:0") if device.name == "cuda" else device
