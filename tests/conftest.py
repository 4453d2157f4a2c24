import pkgutil

from tests import fixtures

pytest_plugins = [module.name for module in pkgutil.iter_modules(fixtures.__path__, "tests.fixtures.")]
