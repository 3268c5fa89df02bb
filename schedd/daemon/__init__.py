"""Wiring: one loop that feeds events to the engine, commits, and carries out what it decided."""
