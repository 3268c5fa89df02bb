"""Flows: one run and all that follows from it, through `depends_on` or steps.

Listeners only store what has happened, and note the flow as changed. `progress.advance` then does
whatever the stored state calls for, so a restart, a retry and a takeover need no path of their own.
"""
