"""Makes `import onnxruntime` and `import openvino` give inferq's modules."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

PEERS = ("onnxruntime", "openvino")


class _Redirector:
    """A finder and its loader. importlib.abc takes as long to import as all of inferq."""

    def __init__(self) -> None:
        self.peers: set[str] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in self.peers:
            return None
        from importlib.util import find_spec

        own_name = f"inferq.{fullname}"
        if own_name not in sys.modules and find_spec(own_name) is None:
            return None
        return ModuleSpec(fullname, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to the import system."""

    def exec_module(self, module: ModuleType) -> None:
        # One module under both names, so that its classes and state exist once.
        sys.modules[module.__name__] = importlib.import_module(f"inferq.{module.__name__}")


_redirector = _Redirector()


def install(*peers: str) -> None:
    """Redirects later imports of the named packages and their submodules; by default of both.

    Raises `RuntimeError` if one of the real packages has already been imported.
    """
    for peer in peers or PEERS:
        if peer not in PEERS:
            raise ValueError(f"inferq stands in for {' and '.join(PEERS)}, not for {peer!r}")
        if peer in sys.modules and sys.modules[peer] is not sys.modules.get(f"inferq.{peer}"):
            raise RuntimeError(f"{peer} is already imported; call inferq.install() before that")
    _redirector.peers.update(peers or PEERS)
    if _redirector not in sys.meta_path:
        sys.meta_path.insert(0, _redirector)
