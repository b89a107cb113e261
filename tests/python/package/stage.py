"""Lays out the package in a folder, with the extension of a debug build and no maturin.

usage: stage.py FOLDER [LIBRARY]; then put FOLDER in PYTHONPATH.
"""

import shutil
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def stage(folder: Path, library: Path) -> None:
    package, metadata = folder / "kernway", folder / "kernway-0.dist-info"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "python/kernway", package, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    (package / "_native.abi3.so").symlink_to(library.resolve(strict=True))
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: kernway\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups.items())
    (metadata / "entry_points.txt").write_text("".join(sections))


if __name__ == "__main__":
    built = ROOT / "target/debug" / ("libkernway_python.dylib" if sys.platform == "darwin" else "libkernway_python.so")
    stage(Path(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else built)
