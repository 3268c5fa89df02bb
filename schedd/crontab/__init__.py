"""Turning crontabs into job files that behave as the entries did under cron.

`sources` finds the crontabs, `lines` and `times` read them, `jobs` and `naming` make a job of each
entry, and `plan` leaves out those that were imported before. `host` knows this host's cron, and
`installed` the entries that it runs.
"""
