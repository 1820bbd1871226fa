"""Expected failures. Each message is one plain sentence that names the cause."""

from os.path import basename

PORT_IN_USE = "it is already in use, perhaps by another retinad"
NO_CPP_RUNTIME = "ONNX Runtime needs the Microsoft Visual C++ Redistributable (x64), which is missing or too old"
NO_IPC = "ipc:// addresses do not work on Windows; use one like tcp://127.0.0.1:5555"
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


def explain(error: BaseException) -> str:
    """As `cause_of`, and for an error that nobody expected, its type and where it was raised."""
    if isinstance(error, RetinadError) or (trace := error.__traceback__) is None:
        return cause_of(error)[:1000]
    while trace.tb_next:
        trace = trace.tb_next
    place = f"{basename(trace.tb_frame.f_code.co_filename)}, line {trace.tb_lineno}"  # noqa: PTH119
    return f"{type(error).__name__}: {cause_of(error)[:1000]} ({place})"


def cut_short(detail: str) -> InputError:
    return InputError(f"it is unfinished or cut short: {detail}; let its writer finish, or copy it again")


def damaged(kind: str) -> InputError:
    return InputError(f"it is damaged or unfinished, or is not {kind}; save or copy it again")
