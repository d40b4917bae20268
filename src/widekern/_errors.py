"""The exceptions and warnings that concern a caller's data or settings, rather than a fault in widekern."""


class InputError(ValueError):
    """Data, a file or a setting that cannot be used. The message says why."""


class MemoryLimitError(InputError, MemoryError):
    """A job that cannot fit in the memory limit. It is raised before anything large is allocated."""


class MissingCodeError(InputError):
    """A saved model depends on its author's own code, and that was not supplied."""


class NewerFormatError(InputError):
    """A model file was written by a later release, in a layout that this one does not know."""


class FitWarning(UserWarning):
    """A check after a fit found it to be poor. The message says how, and what to do about it."""

    template: str = ""
    """The message with a place for the rows that it names, so that a table's model can number them in its own way."""
    rows: tuple[int, ...] = ()
    """The positions of those rows in the training data, the worst first."""
    remedies: tuple[str, ...] = ()
    """The advice that fills the template's other places."""
