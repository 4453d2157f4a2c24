import gc
import pkgutil

import dask

from tests import fixtures

pytest_plugins = [module.name for module in pkgutil.iter_modules(fixtures.__path__, "tests.fixtures.")]

# These need servers that `make test-stores` installs, and run only when their folder is named.
collect_ignore = ["object_stores"]

# Imports, Numba's compiler and the collected tests leave millions of long-lived objects, which the garbage
# collector would scan many times.
gc.set_threshold(100_000)

# Dask's monitors take a tenth of a core for each idle cluster, and the shared clusters are mostly idle. The
# schedulers and workers that tests start as commands keep the defaults.
dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"})
