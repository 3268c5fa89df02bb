"""Python functions as tasks. Import `task` and the rest from `schedd` itself."""
