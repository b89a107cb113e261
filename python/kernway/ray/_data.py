"""Batch inference with Ray Data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._compile import Module
from .._settings import Model
from ..errors import InvalidInputError
from ._hardware import actor_resources
from ._sharing import SharedModel
from ._steps import Arrays, Postprocess, Preprocess, by_name, check_steps, run

if TYPE_CHECKING:
    from ray.data import Dataset


class Predictor:
    """The class for `Dataset.map_batches`, if `predict` does not do. `session` is its loaded model."""

    def __init__(
        self, model: SharedModel, preprocess: Preprocess | None = None, postprocess: Postprocess | None = None
    ) -> None:
        self.session, self._preprocess, self._postprocess = model.load(), preprocess, postprocess
        self._input_names = [port.name for port in self.session.inputs]

    def __call__(self, batch: Arrays) -> Arrays:
        """The results, after the batch's columns that are not inputs of the model."""
        if self._preprocess is None:
            inputs = {name: _stacked(name, batch[name]) for name in self._input_names if name in batch}
        else:
            inputs = by_name(self._preprocess(batch), "the result of preprocess")
        results = run(self.session, inputs, self._postprocess)
        rows = len(next(iter(batch.values())))
        for name, column in results.items():
            shape = getattr(column, "shape", None) if not isinstance(column, list) else (len(column),)
            if shape is None or shape[:1] != (rows,):
                raise InvalidInputError(
                    f"the result {name!r} has the shape {shape}, and so no row for each of the batch's {rows}; "
                    "reshape it or leave it out, in postprocess"
                )
        return {name: column for name, column in batch.items() if name not in self._input_names} | results


def _stacked(name: str, column: Any) -> Any:
    """Ray gives a column of lists as an array of arrays."""
    if getattr(column, "dtype", None) != np.dtype(object):
        return column
    try:
        return np.array([_stacked(name, row) for row in column])
    except ValueError:
        raise InvalidInputError(f"the rows of column {name!r} differ in shape; pad them in preprocess") from None


def predict(
    dataset: "Dataset",
    model: SharedModel | Model | Module,
    *,
    batch_size: int = 32,
    actors: int | tuple[int, int] | None = None,
    num_cpus: float = 1,
    num_gpus: float | None = None,
    preprocess: Preprocess | None = None,
    postprocess: Postprocess | None = None,
    **map_options: Any,
) -> "Dataset":
    """Adds the model's outputs to `dataset`, in place of the columns that are named as its inputs.

    `actors` is their number, or its least and most; by default Ray adds them as it can. Each has `num_cpus` threads,
    and by default a GPU if the cluster has any. Further keywords go to `Dataset.map_batches`.
    """
    from ray.data import ActorPoolStrategy

    check_steps(preprocess=preprocess, postprocess=postprocess)
    if actors is not None:
        least, most = actors if isinstance(actors, tuple) else (actors, actors)
        map_options["compute"] = ActorPoolStrategy(min_size=least, max_size=most)
    resources = actor_resources(num_cpus, num_gpus)
    shared = model if isinstance(model, SharedModel) else SharedModel(model)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(shared, preprocess, postprocess),
        batch_size=batch_size,
        batch_format="numpy",
        udf_modifying_row_count=False,
        **resources,
        **map_options,
    )
