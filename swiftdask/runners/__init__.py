"""Where work on blocks runs: the runner protocol, and local threads."""
