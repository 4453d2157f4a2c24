from concurrent.futures import ThreadPoolExecutor

import pytest

from swiftdask.service.records import Lease, is_superseded


@pytest.mark.parametrize("is_released", [True, False])
def test_one_of_many_contenders_succeeds_an_owner_that_is_gone(tmp_path, is_released):
    def contend():
        lease = Lease(tmp_path, 1)
        lease.keep(on_loss=lambda: None)
        return lease

    earlier = Lease(tmp_path, 1)
    if is_released:
        earlier.release()
    with ThreadPoolExecutor(8) as pool:
        attempts = [pool.submit(contend) for _ in range(8)]
    [winner] = [attempt.result() for attempt in attempts if attempt.exception() is None]
    winner.release()
    assert is_superseded(earlier.path)
    assert not is_superseded(winner.path)
