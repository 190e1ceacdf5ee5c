"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Sequence

_MOST_LISTED = 12


class EdgewatchError(Exception):
    """A failure whose message names the cause and, where there is one, the way forward."""

    exit_status = 1


class InputError(EdgewatchError):
    """Bad input or configuration: trying again without changing it cannot help."""

    exit_status = 2


def listed(names: Sequence[str]) -> str:
    """The first few of `names`, for a message, with no control character left for the terminal."""
    shown = [name if name.isprintable() else repr(name) for name in names[:_MOST_LISTED]]
    return ", ".join(shown) + (", ..." if len(names) > _MOST_LISTED else "")
