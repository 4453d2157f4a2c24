"""How the benchmarks take times, and print them."""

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


def fit_time(estimator, tensor):
    """Return the seconds of a whole fit, and the model. It fits a copy, so cutting blocks is timed too."""
    return best_time(lambda: estimator.fit(tensor.with_values(tensor.values)))


def iteration_time(estimator, tensor, iterations=20, observers=(), **options):
    """Return the mean seconds of the iterations after the first, which compiles and is unlike them."""

    def stop(progress):  # Stopping here spares the end of the fit.
        if progress.iteration > iterations:
            raise StopIteration((progress.seconds[-1] - progress.seconds[1]) / iterations)

    estimator.set_params(max_iter=iterations + 1, tol=0)
    try:
        estimator.fit(tensor, observers=[*observers, stop], **options)
    except StopIteration as stopped:
        return stopped.value
    raise RuntimeError("The fit ended early.")


def markdown_lines(table):
    """Yield the lines of a table whose first row is its header."""
    for number, row in enumerate(table):
        yield f"| {' | '.join(map(str, row))} |"
        if number == 0:
            yield "|---" * len(row) + "|"
