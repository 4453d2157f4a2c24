"""Connections to object stores. Their settings come from the environment, and their failures are OSErrors."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple, Self

import obstore
from obstore.exceptions import BaseError, NotFoundError, PermissionDeniedError, UnauthenticatedError

SCHEMES = {"s3": "AWS", "s3a": "AWS", "gs": "GOOGLE", "az": "AZURE", "abfs": "AZURE", "abfss": "AZURE"}
"""For each scheme of URL, the prefix of its variables in the environment."""

_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "randomize_addresses"),
    *("user_agent", "default_content_type"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
    *("timeout", "connect_timeout", "read_timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("http1_only", "http2_only", "http2_keep_alive_interval", "http2_keep_alive_timeout"),
    "http2_keep_alive_while_idle",
)
# obstore gives a refused listing no class of its own.
_REFUSED = re.compile(r"status code: 40[13]\b")


class Bucket(NamedTuple):
    """A bucket or a container, with the variables that the environment has for its kind of store."""

    scheme: str
    name: str
    variables: frozenset[tuple[str, str]]

    @classmethod
    def of(cls, url: str) -> Self:
        """Return the bucket in which a URL lies."""
        scheme, rest = url.split("://", 1)
        variables = frozenset(item for item in os.environ.items() if item[0].startswith(SCHEMES[scheme]))
        return cls(scheme, rest.partition("/")[0], variables)

    def client_options(self) -> dict[str, str]:
        """Return the settings of the HTTP client. Given any, obstore ignores those in the environment."""
        is_plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in self.variables)
        prefix = f"{SCHEMES[self.scheme]}_"
        named = {name.removeprefix(prefix).lower(): value for name, value in self.variables}
        # obstore's own timeout of 30 seconds is too short for a large array.
        defaults = {"allow_http": str(is_plain).lower(), "timeout": "5m"}
        return defaults | {name: value for name, value in named.items() if name in _CLIENT_OPTIONS}

    def redacted(self, text: str) -> str:
        """Return text without the keys and tokens, which a server's refusal may quote."""
        for name, value in self.variables:
            if value and re.search("KEY|SECRET|TOKEN|PROXY_URL", name):
                text = text.replace(value, f"<{name}>")
        return text

    @contextlib.contextmanager
    def connected(self, url: str) -> Iterator[Any]:
        """Yield obstore's store. What fails within the block is raised as an ``OSError`` about `url`."""
        try:
            yield _connect(self, has_answered=self in _answered)
            _answered.add(self)
        except (FileNotFoundError, NotFoundError):
            raise FileNotFoundError(f"{url} does not exist.") from None
        except BaseError as error:
            cause = self.redacted(str(error).split("\n\nDebug source")[0])
            is_refused = isinstance(error, PermissionDeniedError | UnauthenticatedError)
            kind = PermissionError if is_refused or _REFUSED.search(cause) else OSError
            advice = "Check the bucket, and the endpoint and credentials in the environment."
            raise kind(f"Could not use {url}. {advice} {cause}") from None


_answered: set[Bucket] = set()


@functools.lru_cache(maxsize=16)
def _connect(bucket: Bucket, *, has_answered: bool) -> Any:
    """Connect once for each bucket and state of the environment, from which obstore reads its settings."""
    # An outage is waited out, but a bucket that has never answered is more likely a mistake in the settings.
    # Time alone ends the retries: obstore's ten are over in seconds if each is refused at once.
    backoff = {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=5), "base": 3}
    patience = timedelta(seconds=180 if has_answered else 15)
    retries: Any = {"backoff": backoff, "max_retries": 10_000, "retry_timeout": patience}
    options: Any = bucket.client_options()
    url = f"{bucket.scheme}://{bucket.name}"
    return obstore.store.from_url(url, client_options=options, retry_config=retries)


@functools.cache
def zarr_store_class() -> Any:
    """Return the class through which Zarr reads a bucket. Importing Zarr is slow, so it is made on use."""
    from zarr.storage import ObjectStore

    class BucketStore(ObjectStore):  # type: ignore[type-arg]
        def __str__(self) -> str:
            # Zarr would describe obstore's store, which panics for an Azure account from the environment.
            return "object_store://"

    return BucketStore
