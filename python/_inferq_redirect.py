"""The import hook that gives inferq the running of onnxruntime's and openvino's models.

It lies outside the package because inferq-redirect.pth imports it while Python starts, which
must not load NumPy or the engine.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # typing takes longer to import than Python takes to start
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.abc import Loader
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

PEERS = ("onnxruntime", "openvino")

_VARIABLE = "INFERQ_REDIRECT"


class _TakeOver:
    """Loads a real package, then replaces the names in it that run a model."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        # Some tools find a package's files by its loader's class.
        module.__loader__ = vars(module)["__spec__"].loader = self._loader
        self._loader.exec_module(module)
        import_module(f"inferq.{module.__name__}._takeover").take_over(module)


class _StandIn:
    """Loads one of inferq's modules under a peer's name, so that its classes exist once."""

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to the import system."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"inferq.{module.__name__}")


class _Finder:
    def __init__(self) -> None:
        self.peers: set[str] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # "from onnxruntime import tools" asks under the name that the module has for itself.
        peer, _, submodule = fullname.removeprefix("inferq.").partition(".")
        if peer not in self.peers:
            return None
        if submodule and _stands_in(peer) and not PathFinder.find_spec(fullname, path):
            _explain_absence(peer, submodule)
        if fullname.startswith("inferq."):
            return None
        if submodule:
            return _own_spec(fullname) if _stands_in(peer) else None
        spec = self._real_spec(peer)
        if spec is None or spec.loader is None:
            return _own_spec(peer)
        spec.loader = _TakeOver(spec.loader)  # type: ignore[assignment]
        return spec

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        """A search of given folders finds nothing here, so pip can still install the peers."""
        if context and context.path is not sys.path:
            return
        wanted = context and context.name and context.name.lower()
        for peer in sorted(self.peers):
            if wanted in (None, "", peer) and not self._real_spec(peer):
                yield _distribution(peer)

    def _real_spec(self, peer: str) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(peer, None)
                # A mere folder of that name has no origin.
                if spec and spec.origin:
                    return spec
        return None


def _stands_in(peer: str) -> bool:
    return getattr(sys.modules.get(peer), "__name__", None) == f"inferq.{peer}"


def _own_spec(name: str) -> ModuleSpec | None:
    from importlib.util import find_spec

    own = find_spec(f"inferq.{name}")
    if own is None:
        return None
    spec = ModuleSpec(name, _StandIn(), origin=own.origin)  # type: ignore[arg-type]
    spec.submodule_search_locations = own.submodule_search_locations
    return spec


def _explain_absence(peer: str, submodule: str) -> None:
    """Raises for an import, but not for importlib.util.find_spec, with which libraries probe."""
    is_import = sys._getframe(3).f_code.co_name == "_find_and_load_unlocked"
    if is_import and f"inferq.{peer}.{submodule}" not in sys.modules:
        advice = f'run "pip install {peer}" to have the real package beside inferq'
        raise ModuleNotFoundError(f"inferq has no {peer}.{submodule}; {advice}", name=peer)


def _distribution(peer: str) -> Distribution:
    from importlib.metadata import Distribution
    from pathlib import Path

    class StandIn(Distribution):
        # A search for entry points reads only this, and so imports nothing.
        name = peer

        def read_text(self, filename: str) -> str | None:
            if filename != "METADATA":
                return peer if filename == "top_level.txt" else None
            version = import_module(f"inferq.{peer}").__version__.partition("-")[0]
            summary = f"The interface of {peer} on inferq's engine"
            return f"Metadata-Version: 2.1\nName: {peer}\nVersion: {version}\nSummary: {summary}\n"

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(__file__).with_name("inferq") / path

    return StandIn()


_finder = _Finder()


def install(peers: Sequence[str]) -> None:
    for peer in peers:
        if peer not in PEERS:
            raise ValueError(f"inferq stands in for {' and '.join(PEERS)}, not for {peer!r}")
        if peer in sys.modules and peer not in _finder.peers and not _stands_in(peer):
            raise RuntimeError(f"{peer} is already imported; call inferq.install() before that")
    _finder.peers.update(peers)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    os.environ[_VARIABLE] = "1" if _finder.peers == set(PEERS) else ",".join(_finder.peers)


def install_from_environment() -> None:
    value = os.environ.get(_VARIABLE, "")
    peers = PEERS if value == "1" else value.split(",")
    if set(peers) <= set(PEERS):
        install(peers)
    elif value not in ("", "0"):
        choices = f"0, 1, {' or '.join(PEERS)}"
        print(f"inferq: {_VARIABLE}={value} is ignored; give {choices}", file=sys.stderr)
