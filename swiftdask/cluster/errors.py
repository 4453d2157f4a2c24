"""What can go wrong on a cluster. Only `ClusterError` reaches the user: the runner deals with the others."""


class ClusterError(RuntimeError):
    """The cluster cannot go on with the work: its scheduler or its workers are gone, or keep failing."""


class LostError(ConnectionError):
    """A worker has gone, or no longer has what it was given."""


class UnreadableError(Exception):
    """A worker cannot load what is stored. Either the store is damaged, or the worker cannot see it."""
