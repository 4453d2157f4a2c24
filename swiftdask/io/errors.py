"""What can be wrong with a store, a checkpoint or a saved model."""


class StoreError(ValueError):
    """A location does not hold what was asked for, or holds it damaged or unfinished."""


class MissingStoreError(StoreError, FileNotFoundError):
    """Nothing is at a location."""


class UnfinishedStoreError(StoreError):
    """The writing of a location began and has not ended."""


class OutputExistsError(StoreError, FileExistsError):
    """An output would replace an earlier one, and that was not asked for."""
