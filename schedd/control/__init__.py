"""The operations that the command line, the web pages and `Client` share."""
