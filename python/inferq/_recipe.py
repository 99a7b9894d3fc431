"""What a model was loaded from, kept so that another process can load the same."""

import os
from typing import NamedTuple, TypeAlias

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


class Recipe(NamedTuple):
    """The arguments of `load`, which no later change of folder, branch or buffer alters."""

    source: str | bytes
    device: str
    precision: str
    threads: int | None
    weights: str | bytes | None

    def describe(self) -> str:
        source = repr(self.source) if isinstance(self.source, str) else "from bytes"
        return f"{source} on {self.device}, {self.precision}"

    def without_bytes(self) -> "Recipe":
        return self._replace(
            source=self.source if isinstance(self.source, str) else b"", weights=None
        )


def locate(source: Source, with_companions: bool = False) -> tuple[str | bytes, str | bytes]:
    """What the engine reads now, and what a recipe keeps."""
    if not isinstance(source, str | os.PathLike):
        try:
            data = source if type(source) is bytes else memoryview(source).tobytes()
        except TypeError:
            raise TypeError(
                f"give a path, an hf:// address or bytes, not {type(source).__name__}"
            ) from None
        return data, data
    path = os.fsdecode(source)
    if path.startswith("hf://"):
        from ._hub import fetch

        return fetch(path, with_companions)
    # Not abspath, which would drop a ".." that follows a link.
    return path, path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
