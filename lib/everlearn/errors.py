"""The one error that Everlearn raises for something its user can put right."""

from collections.abc import Collection
from difflib import get_close_matches


class EverlearnError(ValueError):
    """Bad input or a missing resource. The message names the cause and the remedy."""


def unknown(kind: str, name: object, choices: Collection[str]) -> EverlearnError:
    """The error for a name that is not among `choices`."""
    close = get_close_matches(str(name).lower(), choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return EverlearnError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(choices)}.")


def brief(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:200] if lines else type(error).__name__
