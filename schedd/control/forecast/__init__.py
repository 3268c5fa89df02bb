"""What the engine will do, found by running it in simulated time. Nothing starts or is stored.

A `scene` is the jobs and the state to go on from. `groups` parts it into jobs that have no bearing
on each other. `simulator` runs the engine for one group, and `repeats` spares it every stretch that
it has been through before. `tracks` puts these together, and `figures` adds up what they found.
"""
