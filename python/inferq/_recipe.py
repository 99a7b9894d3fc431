"""What a model was loaded from, kept so that another process can load the same."""

import os
from typing import NamedTuple, TypeAlias

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_HUB = "hf://"


class Recipe(NamedTuple):
    """The arguments of `load`, which no later change of folder, branch or buffer alters."""

    source: str | bytes
    device: str
    precision: str | None
    threads: int | None
    weights: str | bytes | None
    kv_cache: str = "f32"
    activation_group: int = 0

    def describe(self) -> str:
        source = repr(self.source) if isinstance(self.source, str) else "from bytes"
        return f"{source} on {self.device}, {self.precision or 'default precision'}"

    def without_bytes(self) -> "Recipe":
        return self._replace(
            source=self.source if isinstance(self.source, str) else b"", weights=None
        )


def portable(source: Source) -> str | bytes:
    """An address, an absolute path, or bytes that cannot change."""
    if not isinstance(source, str | os.PathLike):
        try:
            return source if type(source) is bytes else memoryview(source).tobytes()
        except TypeError:
            raise TypeError(
                f"give a path, an hf:// address or bytes, not {type(source).__name__}"
            ) from None
    path = os.fsdecode(source)
    # Not abspath, which would drop a ".." that follows a link.
    return path if path.startswith(_HUB) or os.path.isabs(path) else os.path.join(os.getcwd(), path)


def locate(source: Source, with_companions: bool = False) -> tuple[Source, str | bytes]:
    """What the engine reads now, and what a recipe keeps."""
    kept = portable(source)
    if isinstance(kept, bytes):
        return kept, kept
    if kept.startswith(_HUB):
        from ._hub import fetch

        return fetch(kept, with_companions)
    return source, kept
