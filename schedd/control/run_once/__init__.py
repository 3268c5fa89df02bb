"""What `schedd run-once` needs: capacity beside the daemon, and a flow without it."""
