"""Fits that run beside a Dask scheduler and outlive their client.

``dask scheduler --preload swiftdask.service`` hosts them. The scheduler's process imports this package, so
`plugin` and all that it imports load no numerical library.
"""

from swiftdask.service.plugin import dask_setup as dask_setup
