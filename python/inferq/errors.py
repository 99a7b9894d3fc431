"""The exceptions of the native API, one for each error code of the engine."""


class Error(Exception):
    """The base of every error that the engine reports."""


class InvalidArgumentError(Error, ValueError):
    """An input or option is wrong."""


class NotFoundError(Error, FileNotFoundError):
    """A file is missing or cannot be read."""


class InvalidModelError(Error, ValueError):
    """A file is not a model, is damaged or contradicts itself."""


class UnsupportedError(Error, NotImplementedError):
    """A valid model needs something that inferq lacks."""


class OutOfMemoryError(Error, MemoryError):
    """The engine could not allocate memory."""


class QueueFullError(Error):
    """A queue has no room for another request."""


class TimedOutError(Error, TimeoutError):
    """A run or a wait took longer than its timeout."""


class CancelledError(Error):
    """A run was cancelled."""


class WouldDeadlockError(Error, RuntimeError):
    """A callback waited for something that needs it to return."""


class OperatingSystemError(Error, OSError):
    """The operating system refused something, such as a thread."""


class FallbackWarning(UserWarning):
    """Under the redirect, inferq refused a model and the installed peer runs it."""


# Indexed by iq_code.
BY_CODE = (
    Error,
    InvalidArgumentError,
    NotFoundError,
    InvalidModelError,
    UnsupportedError,
    OutOfMemoryError,
    QueueFullError,
    TimedOutError,
    CancelledError,
    WouldDeadlockError,
    OperatingSystemError,
)
