"""ONNX Runtime's exceptions, which share no base but `Exception`."""

import importlib


def __getattr__(name: str) -> object:
    """ONNX Runtime defines its options, enumerations and functions here too."""
    package = importlib.import_module("inferq.onnxruntime")
    if name not in getattr(package, "__all__", ()):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(package, name)


class Fail(Exception):
    """A run was terminated, or failed for a reason with no class of its own."""


class InvalidArgument(Exception):
    """An input, an output's name or an option is wrong."""


class NoSuchFile(Exception):
    """The model's file is missing."""


class InvalidProtobuf(Exception):
    """The file is not a valid model."""


class NotImplemented(Exception):
    """The model needs something that inferq lacks."""


class EngineError(Exception):
    """Never raised; programs name it in `except` clauses."""


class EPFail(Exception):
    """Never raised; programs name it in `except` clauses."""


class InvalidGraph(Exception):
    """Never raised; programs name it in `except` clauses."""


class ModelLoaded(Exception):
    """Never raised; programs name it in `except` clauses."""


class NoModel(Exception):
    """Never raised; programs name it in `except` clauses."""


class RuntimeException(Exception):
    """Never raised; programs name it in `except` clauses."""
