"""Ground costs: the interface that solvers see, and the recipes that make one."""
