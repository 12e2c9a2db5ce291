"""The errors that distnoise raises on purpose. Each message is one line that names the cause."""


class DistnoiseError(Exception):
    """A job could not finish, for a reason outside the input: a lost site, a full disk."""


class InputError(DistnoiseError, ValueError):
    """The data or the options cannot be used as given. The command line exits with 2."""
