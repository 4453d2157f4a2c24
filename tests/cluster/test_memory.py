import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from swiftdask.cluster.memory import Cache, MemoryPool, Priority


def test_a_lower_priority_gives_way_and_is_spilled_or_forgotten(tmp_path):
    pool, values = MemoryPool(250, str(tmp_path)), {n: np.full(100, n, np.uint8) for n in range(3)}
    blocks, rows = Cache(pool, Priority.BLOCKS), Cache(pool, Priority.ROWS, spills=True)
    blocks.update(values)
    assert list(blocks) == [0, 1]
    rows.update(values)
    assert (len(blocks), rows.nbytes, rows.spilled_bytes) == (0, 200, 100)

    reserved = Cache(pool, Priority.RESERVED)
    reserved.reserve(1000)
    assert rows.nbytes == 0
    np.testing.assert_equal(dict(rows), values)
    del rows[0]
    assert len(list(tmp_path.iterdir())) == 2
    del rows
    assert not list(tmp_path.iterdir())


FREEING = """
import numpy as np, psutil
from swiftdask.cluster.memory import reuse_freed_memory
reuse_freed_memory(0.3)
arrays = [np.ones(2**19) for _ in range(50)]
sizes = [psutil.Process().memory_info().rss]
del arrays[::2]
for used_share in 0.3, 0.75:
    reuse_freed_memory(used_share)
    sizes.append(psutil.Process().memory_info().rss)
print(*-np.diff(sizes) / 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It tunes glibc.")
def test_freed_arrays_are_kept_for_reuse_until_the_worker_is_nearly_full():
    as_nanny = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    returned = subprocess.check_output([sys.executable, "-c", FREEING], env=as_nanny, text=True)
    assert list(map(float, returned.split())) == pytest.approx([0, 100], abs=15)
