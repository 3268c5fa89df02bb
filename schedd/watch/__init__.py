"""The `watch` key: a process for each job, which tells the daemon of the files that are ready."""
