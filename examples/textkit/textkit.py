"""Small functions on text."""

__all__ = ["squeeze"]


def squeeze(text: str) -> str:
    """Replaces each run of white space with one space.

    >>> squeeze(" a   b ")
    'a b'
    """
    return " ".join(text.split())
