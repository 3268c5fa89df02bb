"""Turning systemd's timers into job files that behave as the timers and their services did.

`host` asks this host's systemd, `units` finds a unit's files, and `syntax` and `specifiers` read
them. `jobs` makes a job of a timer's `times` and of its service's `commands`, `conditions`,
`process` and `protection`. Each of those takes the settings that it can carry over, and if any is
left the job starts the service. `plan` leaves out the timers that were imported before, `installed`
turns timers off and on, and `handover` runs a slot that was still waiting at the switch.
"""
