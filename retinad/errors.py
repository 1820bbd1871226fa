"""Expected failures. Each message is one plain sentence that names the cause."""

PORT_IN_USE = "it is already in use, perhaps by another retinad"
NO_CUDA = "device 'cuda' is not available: it needs an NVIDIA GPU, its driver, and pip install '.[gpu]' in the checkout"


class RetinadError(Exception):
    """The work failed. A command prints the message and exits with status 1."""


class InputError(RetinadError, ValueError):
    """A message, file or array cannot be read as frames."""


class UsageError(RetinadError, ValueError):
    """An option, a setting or the config is wrong. A command exits with status 2."""


class DeliveryError(RetinadError):
    """Frames were refused, or the daemon did not acknowledge them in time."""


def cause_of(error: BaseException) -> str:
    """An error in words, without the number that the operating system gives it."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) or type(error).__name__
