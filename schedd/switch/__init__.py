"""Switching jobs over from another scheduler and back, with each slot run by exactly one of them.

`moves` says what is switched and keeps the record, `timing` picks the moment, `jobfile` turns a job
on and off, and `handover` takes the steps. An importer supplies the `Originals`.
"""
