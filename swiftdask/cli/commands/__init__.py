"""The commands, by subject. Every click command in these modules is one of the program's."""
