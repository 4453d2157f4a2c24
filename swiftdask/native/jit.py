"""Numba's options, set once.

Compiled code lives in files named ``*_kernels.py``. It is compiled again when its file changes, or any file
of swiftdask that it imports. Kernels are serial and release the GIL: the runner owns the threads.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.extending import overload_method

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# No flag here assumes finite values: forbidden moves have infinite cost.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
_ROUTINE_OPTIONS = _OPTIONS | {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "forceinline": True,
}
_declared_methods: set[str] = set()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk.

    Pass arrays through `frozen`, or each mix of writable and read-only arguments compiles anew.
    """
    return _cached(function, _OPTIONS)


def in_place_kernel(function: Function) -> Function:
    """Compile a `kernel` that neither allocates nor returns an array, and so counts no references."""
    return _cached(function, _OPTIONS | {"_nrt": False})


def _cached(function: Function, options: dict[str, Any]) -> Function:
    # Numba names the cache after __qualname__, and would not notice a change to a callee in another file.
    function.__qualname__ += "_" + _source_digest(Path(inspect.getfile(function)), function.__module__)
    compiled = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call.

    It cannot allocate, and in return pays for no reference counts on the arrays that it is given. For the
    same reason it must not return an array to a plain `kernel`, which would release it once too often.
    """
    return cast(Function, numba.njit(**_ROUTINE_OPTIONS)(function))


def with_routines(named_tuple: Class) -> Class:
    """Let kernels call the public methods of a `NamedTuple`, which are compiled as routines.

    The method is chosen when the caller is compiled, so an interface with several classes costs no time.
    Methods of one name must take the same number of arguments in every class.
    """
    for name, member in vars(named_tuple).items():
        if inspect.isfunction(member) and not name.startswith("_") and name not in _declared_methods:
            _declared_methods.add(name)
            _declare_method(member)
    return named_tuple


def _declare_method(example: Callable[..., Any]) -> None:
    @functools.wraps(example)  # Numba reads the parameters from this function's signature.
    def find(instance: Any, *_: Any) -> Any:
        return getattr(instance.instance_class, example.__name__, None)

    owner = numba.types.BaseNamedTuple
    overload_method(owner, example.__name__, jit_options=_ROUTINE_OPTIONS, strict=False)(find)


@functools.cache
def _source_digest(source: Path, module: str) -> str:
    """Return a digest of a module's name and text, and the texts of all that it imports from its package."""
    root = source.parents[module.count(".")]
    sources = [source]
    for reached in sources:
        sources += [imported for imported in _imports(reached, root) if imported not in sources]
    texts = b"".join(reached.read_bytes() for reached in sources)
    return hashlib.sha256(module.encode() + texts).hexdigest()[:12]


@functools.cache
def _imports(source: Path, root: Path) -> list[Path]:
    """Return the files under `root` that the statements at the top level of `source` import."""
    names = []
    for statement in ast.parse(source.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    files = (root / f"{name.replace('.', '/')}.py" for name in dict.fromkeys(names))
    return [file for file in files if file.is_file()]


class _KeyedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Names each file of compiled code after its signature, its CPU and Numba's version.

    Numba numbers the files and lists them in an index. Two nodes that compile at once can then take the same
    number, and one of them later loads code that was made for the other's CPU.
    """

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # Absent, or cut off by a crash.
            return self._load_data(self._file_name(key))

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._file_name(key), data)

    def _file_name(self, key: Any) -> Any:
        return self._data_name(int(hashlib.sha256(repr((key, self._version)).encode()).hexdigest()[:16], 16))


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KeyedFiles(self._cache_path, self._impl.filename_base, source_stamp=None)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError as error:  # A full disk or a quota. The kernel is compiled, and the fit can go on.
            logger.debug("A compiled kernel could not be cached: %s", error)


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
