"""The process that owns the jobs' processes, and outlives the daemon. Standard library only."""
