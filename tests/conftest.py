import pkgutil

from tests import fixtures

pytest_plugins = [module.name for module in pkgutil.iter_modules(fixtures.__path__, "tests.fixtures.")]

# These need servers that `make test-stores` installs, and run only when their folder is named.
collect_ignore = ["object_stores"]
