"""What happens under the redirect when inferq refuses a model and the real package is installed."""

import contextlib
import os
import sys
from collections.abc import Iterator

from ._warnings import warn
from .errors import FallbackWarning


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


@contextlib.contextmanager
def falling_back(
    peer: str, name: str, refusal: Exception, device: str = "cpu", precision: str = "f32"
) -> Iterator[None]:
    """Surrounds the peer's load of the model `name`. In strict mode it raises `refusal` instead.

    If the peer refuses the model too, the program gets the peer's error and no warning.
    """
    # A slip in that variable is the user's to mend, and the peer would only hide it.
    if _is_on("INFERQ_STRICT") or "INFERQ_PRECISION: " in str(refusal):
        raise refusal from None
    yield
    if _is_on("INFERQ_LOG_LOADS"):
        sys.stderr.write(
            f"inferq: loaded {name}: engine {peer}, device {device}, precision {precision}\n"
        )
    warn(f"{peer} runs {name}, because inferq refused it: {refusal}", FallbackWarning)
