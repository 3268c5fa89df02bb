"""The calling side of the operations, for the command line, the dashboard and `Client`."""
