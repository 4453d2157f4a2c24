from collections import Counter
from types import SimpleNamespace

from swiftdask.cluster.placement import place_blocks, place_partitions


def equal_blocks(modes, count):
    return [SimpleNamespace(mode=mode, n_fibres=10, nnz=50) for mode in modes for _ in range(count)]


def test_workers_get_stretches_in_proportion_to_their_threads():
    assert place_blocks(equal_blocks([1], 8), {"a": 1, "b": 3}) == list("aabbbbbb")


def test_work_is_balanced_rather_than_the_number_of_blocks():
    blocks = [SimpleNamespace(mode=0, n_fibres=1, nnz=1200), *equal_blocks([0], 4)]
    assert place_blocks(blocks, {"a": 1, "b": 1}) == list("abbbb")


def test_a_block_stays_put_whichever_modes_are_asked_for():
    workers = dict.fromkeys("abc", 1)
    assert place_blocks(equal_blocks([1, 2], 7), workers)[7:] == place_blocks(equal_blocks([2], 7), workers)


def test_roundings_cancel_across_modes():
    loads = Counter(place_blocks(equal_blocks([1, 2, 3], 32), {str(n): 1 for n in range(24)}))
    assert len(loads) == 24
    assert set(loads.values()) <= {3, 4, 5}


def test_partitions_start_in_stretches_and_then_move_only_if_they_must():
    work = [1] * 12
    first = place_partitions(work, [None] * 12, dict.fromkeys("abc", 1))
    assert first == list("aaaabbbbcccc")
    assert place_partitions(work, first, dict.fromkeys("bc", 1)) == list("bbccbbbbcccc")
    assert place_partitions(work, first, dict.fromkeys("abcd", 1)) == list("aaadbbbdcccd")
