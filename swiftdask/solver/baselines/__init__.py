"""The steps of the CP methods that SWIFT is compared with."""
