"""SWIFT and the baselines, as scikit-learn estimators."""
