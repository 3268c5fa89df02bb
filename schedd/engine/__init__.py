"""Every scheduling decision. No I/O and no clock: time is an argument, and effects are returned.

Other packages use `api.Engine`, and the types in `actions`, `coordinator` and `events`. Each of the
other modules holds one policy, as functions on the `EngineState` that only they can reach.
"""
