"""Every scheduling decision. No I/O and no clock: time is an argument, and effects are returned.

Each module holds one policy, as functions on the `Engine` of `state`. A caller sets the time with
`clock.advance`, reports events, calls `cycle.tick`, commits the ledger, and only then carries out
`engine.actions`. If the commit fails it throws the engine away and builds another from the ledger.
"""
