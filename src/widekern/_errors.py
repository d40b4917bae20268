"""The exceptions that describe a caller's mistake rather than a fault in widekern."""


class InputError(ValueError):
    """Data, a file or a setting that cannot be used. The message says why."""


class MemoryLimitError(InputError, MemoryError):
    """A job that cannot fit in the memory limit. It is raised before anything large is allocated."""


class MissingCodeError(InputError):
    """A saved model depends on its author's own code, and that was not supplied."""


class NewerFormatError(InputError):
    """A model file was written by a later release, in a layout that this one does not know."""
