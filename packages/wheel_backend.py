"""The build backend: maturin's, but for a wheel that holds the commands and the OpenCL driver beside the extension.

maturin builds one crate, so a second build for the rest would compile most of the workspace again, with other features.
Here one `cargo build` makes everything, and maturin writes the metadata, the sdist and editable installs.

Settings, as `pip wheel --config-settings NAME=VALUE`:
  profile  the Cargo profile, `release` unless given
  built    a folder such as target/debug, whose files are packed as they are, with no build
"""

import base64
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import maturin
from maturin import build_editable, build_sdist, prepare_metadata_for_build_editable

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, str | list[str]] | None

CRATES = ["kernway-cli", "kernway-icd", "kernway-python"]
COMMANDS = ["kernway", "kernway-run"]
DRIVER = "libkernway_opencl.so"
EXTENSION = "libkernway_python.dylib" if sys.platform == "darwin" else "libkernway_python.so"
SOURCES = Path("python")


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    if not shutil.which("cargo"):
        sys.exit("building Kernway needs Rust, and cargo is not on the PATH: see https://rustup.rs, or install a wheel")
    return str(maturin.prepare_metadata_for_build_wheel(metadata_directory, config_settings))


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    # One that is given twice comes as a list.
    settings = {name: value if isinstance(value, str) else value[-1] for name, value in (config_settings or {}).items()}
    with tempfile.TemporaryDirectory() as scratch:
        info = Path(metadata_directory or Path(scratch, prepare_metadata_for_build_wheel(scratch)))
        files = {f"{info.name}/{path.relative_to(info)}": path.read_bytes() for path in _files_under(info)}
    release = info.name.removesuffix(".dist-info")
    built = Path(settings["built"]) if "built" in settings else _build(settings.get("profile", "release"))

    places = {"kernway/_native.abi3.so": EXTENSION} | {f"{release}.data/scripts/{name}": name for name in COMMANDS}
    if sys.platform == "linux":
        # Installed as ../lib from the commands, where they look for it.
        places[f"{release}.data/data/lib/{DRIVER}"] = DRIVER
    if missing := [name for name in places.values() if not (built / name).is_file()]:
        sys.exit(f"{built} lacks {', '.join(missing)}; build them with `cargo build --workspace`")
    native = {place: (built / name).read_bytes() for place, name in places.items()}
    python = {str(path.relative_to(SOURCES)): path.read_bytes() for path in _files_under(SOURCES / "kernway")}

    description = files[f"{info.name}/WHEEL"].decode()
    own_tag = re.findall(r"^Tag: (\S+)", description, re.MULTILINE)[0]
    tag = _with_oldest_glibc(own_tag, list(native.values()))
    files[f"{info.name}/WHEEL"] = description.replace(own_tag, tag).encode()

    name = f"{release}-{tag}.whl"
    contents = python | native | files
    contents[f"{info.name}/RECORD"] = _record(contents, f"{info.name}/RECORD")
    # A debug build is several times as large, and is not for shipping.
    _write(Path(wheel_directory, name), contents, executable=set(native), compress=built.name != "debug")
    return name


def _build(profile: str) -> Path:
    """Returns the folder of the results, wherever Cargo's settings put it."""
    command = ["cargo", "build", "--locked", "--profile", profile, "--message-format=json-render-diagnostics"]
    command += [f"--package={crate}" for crate in CRATES]
    variables = os.environ | {"PYO3_BUILD_EXTENSION_MODULE": "1"}
    result = subprocess.run(command, stdout=subprocess.PIPE, env=variables, check=False)
    if result.returncode != 0:
        sys.exit(f"`{' '.join(command)}` failed")
    messages = (json.loads(line) for line in result.stdout.splitlines() if line.startswith(b"{"))
    return next(Path(message["executable"]).parent for message in messages if message.get("executable"))


def _files_under(folder: Path) -> list[Path]:
    """Without what Python, or an editable install, left there."""
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".pyc", ".so"))


def _with_oldest_glibc(tag: str, binaries: list[bytes]) -> str:
    """Names the oldest glibc that has all the symbol versions they ask for. They link no other library but libgcc."""
    library, version = platform.libc_ver()
    if library != "glibc":
        return tag
    asked = {int(minor) for binary in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary)}
    newest = min(max(asked | {17}), int(version.split(".")[1]))
    return tag.replace("-linux_", f"-manylinux_2_{newest}_")


def _record(contents: dict[str, bytes], own_name: str) -> bytes:
    def line(name: str, data: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(data)}\n"

    return (
        "".join(line(name, data) for name, data in contents.items() if name != own_name) + f"{own_name},,\n"
    ).encode()


def _write(path: Path, contents: dict[str, bytes], executable: set[str], compress: bool) -> None:
    partial = path.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as wheel:
        for name, data in contents.items():
            # Its date is fixed, so that the same files make the same wheel.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name in executable else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
    partial.replace(path)
