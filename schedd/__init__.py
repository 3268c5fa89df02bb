"""schedd: a job scheduler for Linux servers that accounts for every run."""

__version__ = "0.1.0"
