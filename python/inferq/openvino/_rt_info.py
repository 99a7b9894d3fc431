"""A model's run-time information: a tree of values by name, as an IR's rt_info holds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

RTMap = dict
Path = str | Sequence[str]

_ONNX_HEADER = {
    "onnx.producer_name",
    "onnx.producer_version",
    "onnx.domain",
    "onnx.model_version",
    "onnx.doc_string",
    "onnx.graph_doc_string",
}


def _cast(value: Any, kind: type) -> Any:
    if kind is bool and isinstance(value, str):
        return value.upper() in ("YES", "TRUE", "1")
    return kind(value)


class OVAny:
    """One value. Those read from a file are text, in which spaces part a list's items."""

    def __init__(self, value: Any) -> None:
        self.value: Any = _plain(value)

    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = _plain(value)

    def astype(self, kind: type) -> Any:
        return _cast(self.value, kind)

    def aslist(self, dtype: type | None = None) -> list[Any]:
        items = self.value.split() if isinstance(self.value, str) else self.value
        return [_cast(item, dtype) if dtype else item for item in items]

    def __getitem__(self, key: Any) -> Any:
        return self.value[key]

    def __len__(self) -> int:
        return len(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == _plain(other))

    def __repr__(self) -> str:
        return f"<OVAny: {self.value!r}>"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.value if isinstance(value, OVAny) else value


def _keys(path: Path) -> list[str]:
    return [path] if isinstance(path, str) else list(path)


def _put(tree: dict[str, Any], path: Sequence[str], value: Any) -> None:
    for key in path[:-1]:
        if not isinstance(tree.get(key), dict):
            tree[key] = {}
        tree = tree[key]
    tree[path[-1]] = _as_tree(value)


def _as_tree(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tree(item) for key, item in value.items()}
    return OVAny(value)


def nest(metadata: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The engine joins the names on the way to a value with dots."""
    tree: dict[str, Any] = {}
    for key, value in metadata:
        _put(tree, key.split("."), value)
    return tree


def from_onnx(metadata: dict[str, str]) -> dict[str, Any]:
    """OpenVINO keeps an ONNX file's own properties under "framework", and drops its header."""
    own = {key: OVAny(value) for key, value in metadata.items() if key not in _ONNX_HEADER}
    return {"framework": own} if own else {}


class HasRuntimeInfo:
    rt_info: dict[str, Any]

    def _find_rt_info(self, path: Path) -> Any:
        found: Any = self.rt_info
        for key in _keys(path):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def has_rt_info(self, path: Path) -> bool:
        return self._find_rt_info(path) is not None

    def get_rt_info(self, path: Path | None = None) -> Any:
        if path is None:
            return self.rt_info
        if not self.has_rt_info(path):
            raise RuntimeError(f"Cannot get runtime attribute. There is nothing at {path}")
        return OVAny(self._find_rt_info(path))

    def set_rt_info(self, obj: Any, path: Path) -> None:
        _put(self.rt_info, _keys(path), obj)
