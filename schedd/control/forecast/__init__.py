"""What the engine will do, found by running it in simulated time. Nothing starts or is stored.

A `scenario` is the jobs and the state to start from. `groups` divides the jobs into independent
groups. `simulator` runs the engine for one group, and `memo` reuses the intervals that it has
simulated before. `tracks` puts these together, and `figures` adds up the results. `forecasts`
chooses how much effort to spend, and `plan` and `timeline` are the reports.
"""
