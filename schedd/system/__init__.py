"""Files, sockets, processes and timers, for every package. Standard library only."""
