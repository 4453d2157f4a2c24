"""Checks that a cluster has this swiftdask.

Only functions of the standard library are sent, by name, so the question is understood by a process that
lacks swiftdask or runs another Python. They run in a thread, since they import.
"""

import asyncio
import importlib.metadata
import pkgutil
from collections.abc import Mapping
from typing import Any

from distributed import Client

# A source tree that is merely on the path has no metadata.
VERSION = next(
    (found.version for found in importlib.metadata.distributions(name="swiftdask")), "(unnumbered)"
)

_QUESTION = (asyncio.to_thread, pkgutil.resolve_name, f"{__name__}:VERSION")
_MOST_NAMED = 3


def scheduler_version(client: Client) -> str:
    """Return the scheduler's version of swiftdask. Raise `ValueError` if it has none."""
    try:
        return str(client.run_on_scheduler(*_QUESTION))
    except ImportError as error:
        raise _mismatch({"The scheduler": error}) from None


def check_scheduler(client: Client) -> None:
    """Raise `ValueError` unless the scheduler has this version."""
    if (version := scheduler_version(client)) != VERSION:
        raise _mismatch({"The scheduler": version})


def check_workers(client: Client) -> None:
    """Raise `ValueError` unless every worker that answers has this version."""
    answers = client.run(*_QUESTION, on_error="return")
    if wrong := {
        f"The worker {address}": answer
        for address, answer in sorted(answers.items())
        if answer != VERSION and not isinstance(answer, OSError)
    }:
        raise _mismatch(wrong)


def _mismatch(answers: Mapping[str, Any]) -> ValueError:
    faults = [
        f"{who} has swiftdask {answer}." if isinstance(answer, str) else f"{who} lacks swiftdask ({answer})."
        for who, answer in answers.items()
    ]
    if len(faults) > _MOST_NAMED:
        faults[_MOST_NAMED:] = [f"{len(faults) - _MOST_NAMED} more are wrong too."]
    return ValueError(f"{' '.join(faults)} Install swiftdask {VERSION} on the scheduler and every worker.")
