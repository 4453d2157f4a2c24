"""Looks at stores with the scheduler's files and credentials, which are the driver's and not the client's.

The imports are slow, so they wait for the thread that first needs them.
"""


def store_fingerprint(url: str) -> str:
    """Return the fingerprint of the tensor store at `url`."""
    from swiftdask.io.stores.archive import open_archive

    return str(open_archive(url, "tensor store").contents["fingerprint"])


def check_destination(url: str, overwrite: bool) -> None:
    """Raise unless a model can be written at `url`."""
    from swiftdask.io.stores.archive import begin_archive

    begin_archive(url, "model", overwrite=overwrite).discard()
