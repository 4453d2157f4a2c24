"""How the benchmarks take times."""

import time

# A run is repeated, and its best time kept, until this many seconds are spent.
REPEAT_SECONDS = 1.0


def best_time(run):
    """Return the least seconds that `run` takes, and its result."""
    times = []
    while sum(times) < REPEAT_SECONDS and len(times) < 20:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def iteration_time(estimator, tensor, iterations=20, **options):
    """Return the mean seconds of an estimator's early iterations, without the first, which is unlike them."""
    estimator.set_params(max_iter=1, tol=0).fit(tensor, **options)
    seconds = estimator.set_params(max_iter=iterations + 1).fit(tensor, **options).history_["seconds"]
    return seconds[1:].diff().mean()
