"""Several hosts as one, through Redis. Imported only when [cluster] is set.

The engine on each host decides everything that one host can. Through its coordinator the cluster
gives it three things: slots that no other host has, permits under the limits that span hosts, and
runs from a shared queue. docs/cluster-design.md has the design.
"""
