"""The dashboard, the JSON API and the metrics, in two processes.

The *privileged backend* has the rights to the state and the logs, and carries out the fixed list in
`operations`. Its child speaks HTTP, has no rights of its own, and asks it over `channel`.
"""
