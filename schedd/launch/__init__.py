"""From a job to what the runner needs to start it. The daemon and `run-once` both use this."""
