"""Expected failures. Each message is one plain sentence that names the cause."""


class RetinadError(Exception):
    """The work failed. A command prints the message and exits with status 1."""


class InputError(RetinadError, ValueError):
    """A message, file or array cannot be read as frames."""


class UsageError(RetinadError, ValueError):
    """An option, a setting or the config is wrong. A command exits with status 2."""
