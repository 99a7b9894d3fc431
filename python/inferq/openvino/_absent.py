"""Names that libraries import on their way to running a model, and that only OpenVINO can serve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn


def needs_openvino(what: str) -> RuntimeError:
    return RuntimeError(
        f'{what} needs the real OpenVINO: run "pip install openvino", and start the program with '
        '"python -m inferq" so that inferq still runs its models'
    )


def absent(name: str) -> Callable[..., Any]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise needs_openvino(name)

    return refuse


def absent_class(name: str) -> type:
    """Serves as a base class and in annotations."""
    return type(name.rpartition(".")[2], (), {"__init__": absent(name)})


def absent_names(module: str, make: Callable[[str], object]) -> Callable[[str], object]:
    """The __getattr__ of a module none of whose names inferq serves."""

    def find(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return make(f"{module}.{name}")

    return find
