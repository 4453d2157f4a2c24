import numpy as np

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
