"""The state database. One process writes, holding the daemon's lock; any number read."""
