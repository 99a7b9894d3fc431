"""An application for Ray Serve."""

import json
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from .._recipe import Recipe, Source
from ..errors import InvalidArgumentError
from ._actor import load_in_actor, make_recipe

if TYPE_CHECKING:
    from ray.serve import Application

# Twice what keeps a worker busy, since as many again are on their way to or from the replica.
_REQUESTS_PER_CPU = 16


def application(
    source: Source,
    *,
    device: str = "cpu",
    precision: str | None = None,
    weights: Source | None = None,
    num_cpus: float = 1,
    **options: Any,
) -> "Application":
    """One deployment for `serve.run`, whose replicas each run the model on `num_cpus` workers.

    Its handle takes what `Model.submit` does, and gives a dict of arrays by name. Over HTTP both
    are JSON. `options` go to `serve.deployment`.
    """
    from ray import serve

    options["ray_actor_options"] = {"num_cpus": num_cpus, **options.get("ray_actor_options", {})}
    granted = max(int(options["ray_actor_options"]["num_cpus"]), 1)
    options.setdefault("max_ongoing_requests", _REQUESTS_PER_CPU * granted)
    recipe = make_recipe(source, device, precision, weights)
    return serve.deployment(Inference, **options).bind(recipe)


class Inference:
    """A request that Serve cancels, as when its client leaves, ends its run."""

    def __init__(self, recipe: Recipe) -> None:
        self._model = load_in_actor(recipe)

    async def __call__(self, inputs: Any) -> Any:
        from starlette.requests import Request
        from starlette.responses import JSONResponse, Response

        if not isinstance(inputs, Request):
            return await self._run(inputs)
        try:
            outputs = await self._run(_parse(await inputs.body()))
        except InvalidArgumentError as error:
            return JSONResponse({"error": str(error)}, HTTPStatus.BAD_REQUEST)
        text = json.dumps(outputs, default=lambda array: array.tolist())
        return Response(text, media_type="application/json")

    def statistics(self) -> dict[str, Any]:
        """Those of the replica that gets the call."""
        return self._model.statistics()

    async def _run(self, inputs: Any) -> dict[str, Any]:
        return dict((await self._model.submit(inputs)).items())


def _parse(body: bytes) -> dict[str, Any]:
    try:
        inputs = json.loads(body)
    except (RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"the body is not JSON: {error}") from None
    if not isinstance(inputs, dict):
        raise InvalidArgumentError("the body must be a JSON object of inputs by name")
    return inputs
