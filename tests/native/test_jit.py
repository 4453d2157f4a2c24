"""The cache of compiled code, on a small package of kernels that each test writes."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

KERNEL = """
from toy.inner.callee import offset
from swiftdask.native.jit import kernel

@kernel
def shifted(x):
    return x + offset()
"""
CALLEE = """
from toy.constants import OFFSET
from swiftdask.native.jit import routine

@routine
def offset():
    return OFFSET
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "toy/inner").mkdir(parents=True)
    for name, text in {"sum_kernels": KERNEL, "inner/callee": CALLEE, "constants": "OFFSET = 1"}.items():
        (tmp_path / f"toy/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    return tmp_path / "toy"


def imported_afresh():
    from swiftdask.native import jit

    jit._source_digest.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    return importlib.import_module("toy.sum_kernels").shifted


def test_a_kernel_is_cached_until_anything_that_it_imports_changes(package):
    assert imported_afresh()(1) == 2
    again = imported_afresh()
    assert (again(1), sum(again.stats.cache_hits.values())) == (2, 1)
    (package / "constants.py").write_text("OFFSET = 5")
    assert imported_afresh()(1) == 6


def test_each_cpu_and_signature_has_its_own_file_whoever_compiles_first(package):
    other_node = {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": ""}
    script = "from toy.sum_kernels import shifted; shifted(1)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | other_node, check=True)
    generic = [file.name for file in package.glob("__pycache__/*.nb?")]
    shutil.rmtree(package / "__pycache__")
    imported_afresh()(1.0)
    imported_afresh()(1)
    own = [file.name for file in package.glob("__pycache__/*.nb?")]
    assert len({*generic, *own}) == 3


def test_a_cache_that_cannot_be_written_or_is_cut_off_fails_nothing(package):
    shifted = imported_afresh()
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()
    assert shifted(1) == 2

    (package / "__pycache__").unlink()
    imported_afresh()(1)
    [file] = package.glob("__pycache__/*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert imported_afresh()(1) == 2
