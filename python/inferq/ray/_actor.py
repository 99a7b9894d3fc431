"""Loading a model inside an actor, on the CPUs that Ray has granted it."""

import logging
import os

import ray

from .._core import thread_count
from .._model import Model
from .._recipe import Recipe, Source, portable


def make_recipe(
    source: Source, device: str, precision: str | None, weights: Source | None
) -> Recipe:
    """The driver loads and downloads nothing, since it may lack the device."""
    kept_weights = None if weights is None else portable(weights)
    return Recipe(portable(source), device, precision, None, kept_weights)


def load_in_actor(recipe: Recipe) -> Model:
    """Ray's CPUs are only a count, so the engine would otherwise take the whole machine."""
    granted = max(int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)), 1)
    os.environ.setdefault("INFERQ_THREADS", str(granted))
    if thread_count() != granted:
        logging.getLogger("inferq").warning(
            "Ray granted %d CPUs, but this process has %d workers: INFERQ_THREADS was set, or an "
            "earlier task used inferq here",
            granted,
            thread_count(),
        )
    return Model(*recipe)
