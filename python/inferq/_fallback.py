"""What happens under the redirect when inferq refuses a model and the real package is installed."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

from .errors import FallbackWarning

_OWN_FILES = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


@contextlib.contextmanager
def falling_back(
    peer: str, name: str, refusal: Exception, device: str = "cpu", precision: str = "f32"
) -> Iterator[None]:
    """Surrounds the peer's load of the model `name`. In strict mode it raises `refusal` instead.

    If the peer refuses the model too, the program gets the peer's error and no warning.
    """
    if _is_on("INFERQ_STRICT"):
        raise refusal
    yield
    if _is_on("INFERQ_LOG_LOADS"):
        sys.stderr.write(
            f"inferq: loaded {name}: engine {peer}, device {device}, precision {precision}\n"
        )
    message = f"{peer} runs {name}, because inferq refused it: {refusal}"
    warnings.warn(message, FallbackWarning, stacklevel=_level_of_program())


def _level_of_program() -> int:
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame, level = frame.f_back, level + 1
    return level
