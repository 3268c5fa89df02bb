"""The judges of the simulation. They are written from the docs, and use nothing of the engine."""
