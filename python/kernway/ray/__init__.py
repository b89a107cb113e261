"""Kernway on a Ray cluster: a predictor for Ray Data, a deployment for Ray Serve, and nodes for `tune` and `exec`.

Ray does the scheduling and the retries. `docs/clusters.md` is the manual.
"""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("kernway.ray needs Ray: pip install 'ray[data,serve]'", name="ray")

from ._data import Predictor, predict
from ._nodes import Nodes
from ._serve import deployment
from ._sharing import SharedModel

__all__ = ["Nodes", "Predictor", "SharedModel", "deployment", "predict"]
