"""Models on a Ray cluster: a stage for Ray Data and an application for Ray Serve."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("inferq.ray needs Ray; run \"pip install 'inferq[ray]'\"", name="ray")

from ._data import map_rows
from ._serve import application

__all__ = ["application", "map_rows"]
