"""Imports what only one feature needs."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """The module, or an error with the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'{error}. It is in the extra {extra}: in the clone, run pip install ".[{extra}]"'
        ) from error
