"""The commands. Each module defines a click command of its own name, and needs no registering."""
