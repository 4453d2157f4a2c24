"""Numba's options, set once.

Compiled code lives in files named ``*_kernels.py``. It may call code in this package and in the kernel
files beside it. Kernels are serial and release the GIL: the runner owns the threads.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# No flag here assumes finite values: forbidden moves have infinite cost.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk.

    Pass arrays through `frozen`, or each mix of writable and read-only arguments compiles anew.
    """
    # Numba expires a cached function only when its own file changes, and names the cache after
    # __qualname__. The digest makes a change to a callee in another file count too.
    function.__qualname__ += "_" + _source_digest(Path(inspect.getfile(function)).parent)
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        compiled.enable_caching()
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call.

    It cannot allocate, and in return pays for no reference counts on the arrays that it is given.
    """
    return cast(Function, numba.njit(**_OPTIONS, **_INTERNAL, _nrt=False, forceinline=True)(function))


def allocator(function: Function) -> Function:
    """Compile a function that only kernels call, and that makes arrays."""
    # Unlike njit, this compiles once for all the integer constants that the function is called with.
    return cast(Function, register_jitable(**_OPTIONS, **_INTERNAL)(function))


@functools.cache
def _source_digest(folder: Path) -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *sorted(folder.glob("*_kernels.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first call is slow. Numba raises no event for a function found in its cache."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("swiftdask."):
            self.announced = True
            logger.info("Compiling for this processor. It takes some seconds, and is cached for later runs.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
