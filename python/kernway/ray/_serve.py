"""Online inference with Ray Serve."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from .._compile import Module
from .._session import Port
from .._settings import CompileOptions, Model
from ..errors import InputTypeError, InvalidInputError
from ._hardware import Place, actor_resources, beside_this_process
from ._sharing import Compiler, Source
from ._steps import Arrays, Postprocess, Preprocess, by_name, check_steps, run

if TYPE_CHECKING:
    from ray.serve import Application
    from starlette.requests import Request
    from starlette.responses import Response

MAX_BODY_BYTES = 64 << 20


class CompilerReplica(Compiler):
    """Part of the application, so that the modules outlive the script that deployed it."""

    async def find(self, place: Place) -> list[Any]:
        # Serve's health checks share this loop, and a compile can take longer than they allow.
        return await asyncio.to_thread(self.module_for, place)


class ModelReplica:
    async def __init__(  # type: ignore[misc]
        self, compiler: Any, preprocess: Preprocess | None, postprocess: Postprocess | None
    ) -> None:
        place = Place.here()
        [stored] = await compiler.find.remote(place)
        self._session = (await stored).load(place.device, place.threads)
        self._ports = {port.name: port for port in self._session.inputs}
        self._preprocess, self._postprocess = preprocess, postprocess
        # More runs at once would use cores that Ray has not given this replica.
        self._worker = ThreadPoolExecutor(1)

    async def run(self, batch: Any) -> Arrays:
        """For a handle: from arrays by name, or what `preprocess` takes, to arrays by name."""
        return await asyncio.wrap_future(self._worker.submit(self._compute, batch))

    async def __call__(self, request: "Request") -> "Response":
        from starlette.responses import JSONResponse, Response

        if request.method != "POST":
            return JSONResponse({"error": "POST a JSON object of the inputs, by name"}, 405, {"Allow": "POST"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return JSONResponse(
                    {"error": f"the body is over {MAX_BODY_BYTES >> 20} MiB; send smaller batches"}, 413
                )
        try:
            results = await self.run(self._read(body))
        except InvalidInputError as error:
            return JSONResponse({"error": str(error)}, 400)
        return Response(json.dumps(results, default=lambda array: array.tolist()), media_type="application/json")

    def _read(self, body: bytearray) -> Any:
        try:
            parsed = json.loads(body)
        except (ValueError, RecursionError) as cause:
            raise InvalidInputError(f"the body is not JSON: {cause}") from None
        if self._preprocess is not None:
            return parsed
        # The session explains a name that it does not know.
        given = by_name(parsed, "the body").items()
        return {name: _typed(self._ports[name], value) if name in self._ports else np.empty(0) for name, value in given}

    def _compute(self, batch: Any) -> Arrays:
        if self._preprocess is None:
            return run(self._session, by_name(batch, "the inputs"), self._postprocess)
        return run(self._session, by_name(self._preprocess(batch), "the result of preprocess"), self._postprocess)


def _typed(port: Port, value: Any) -> Any:
    """JSON's numbers have no type, so they take the input's. Only floats may be rounded on the way."""
    if value is None and port.kind == "optional":
        return None
    if port.kind == "sequence" and isinstance(value, list):
        return [_array(port, item) for item in value]
    return _array(port, value)


def _array(port: Port, value: Any) -> Any:
    try:
        given = np.asarray(value)
    except ValueError:
        raise InvalidInputError(f"the lists of input {port.name!r} differ in length") from None
    if given.dtype.kind not in "biuf":
        raise InputTypeError(f"input {port.name!r} must be numbers, in nested lists")
    with np.errstate(all="ignore"):
        typed = given.astype(port.dtype)
    is_whole = typed.dtype.kind in "biu"
    if not (np.array_equal(typed, given) if is_whole else np.array_equal(np.isfinite(typed), np.isfinite(given))):
        raise InputTypeError(f"input {port.name!r} holds a number that is no {port.dtype}")
    return typed


def deployment(
    model: Model | Module,
    *,
    num_cpus: float = 1,
    num_gpus: float | None = None,
    preprocess: Preprocess | None = None,
    postprocess: Postprocess | None = None,
    compile_options: CompileOptions | None = None,
    name: str = "Model",
    **options: Any,
) -> "Application":
    """The model as an application, for `serve.run` or to bind into another.

    Each replica has `num_cpus` threads, and by default a GPU if the cluster has any. Further keywords, such as
    `num_replicas` and `autoscaling_config`, go to `serve.deployment`.
    """
    from ray import serve

    check_steps(preprocess=preprocess, postprocess=postprocess)
    source = Source(model, compile_options or {})
    options["ray_actor_options"] = actor_resources(num_cpus, num_gpus) | options.get("ray_actor_options", {})
    compiler = serve.deployment(
        CompilerReplica, name=f"{name}Compiler", max_ongoing_requests=1, ray_actor_options=beside_this_process()
    )
    return serve.deployment(ModelReplica, name=name, **options).bind(compiler.bind(source), preprocess, postprocess)
