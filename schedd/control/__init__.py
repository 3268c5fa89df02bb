"""The operations that the command line, the web pages and `Client` share."""

PATIENCE = 15.0  # how many seconds a client waits for a daemon that is restarting
