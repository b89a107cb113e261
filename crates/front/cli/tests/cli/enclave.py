"""Reads an enclave bundle as Gramine would, and runs its program with only the manifest's files in reach."""

import hashlib
import os
import resource
import shutil
import subprocess
import tomllib
from pathlib import Path


def manifest_of(bundle):
    return tomllib.loads(Path(bundle, "kernway.manifest.template").read_text())


def enclave_bytes(manifest):
    size = int(manifest["sgx"]["enclave_size"].removesuffix("M")) << 20
    assert size.bit_count() == 1, size
    return size


def run_confined(bundle, *inputs):
    """Under the root `BUNDLE.root`, within the enclave's size. What would be encrypted is in the clear."""
    manifest, root = manifest_of(bundle), Path(f"{bundle}.root")
    trusted = {file["uri"]: file["sha256"] for file in manifest["sgx"]["trusted_files"]}
    for mount in manifest["fs"]["mounts"]:
        source, place = Path(bundle, mount["uri"].removeprefix("file:")), root / mount["path"][1:]
        if mount.get("type") == "encrypted":
            shutil.copytree(source, place, dirs_exist_ok=True)
        else:
            assert hashlib.sha256(source.read_bytes()).hexdigest() == trusted[mount["uri"]], source
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, place)
    shutil.copy(Path(bundle, "plain/model.kwm"), root / "model")
    for path in inputs:
        shutil.copy(path, root / "data/in")

    def confine():
        os.chroot(root)
        os.chdir("/")
        resource.setrlimit(resource.RLIMIT_AS, (enclave_bytes(manifest),) * 2)

    loader, program = manifest["loader"], manifest["libos"]["entrypoint"]
    options = {"executable": program, "env": loader["env"], "preexec_fn": confine}
    return subprocess.run(loader["argv"], capture_output=True, text=True, check=False, **options)
