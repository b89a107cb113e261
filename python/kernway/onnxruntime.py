"""The package again, for programs that test ONNX Runtime's version: here `__version__` is the release it stands for."""

from . import *  # noqa: F403

__version__ = "1.32.0"
