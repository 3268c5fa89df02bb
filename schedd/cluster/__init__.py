"""Several hosts as one, through Redis. Imported only when [cluster] is set.

The engine on each host stays as it is, and decides everything that one host can. The cluster
gives it three things: slots that no other host has, room under limits that span hosts, and runs
from a shared queue. docs/cluster.md has the design.
"""
