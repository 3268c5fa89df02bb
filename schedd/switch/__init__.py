"""Switching jobs over from another scheduler and back, with each slot run by exactly one of them.

`moves` says what is switched and keeps the record, `timing` picks the moment, `jobfile` turns a job
on and off, and `handover` takes the steps. An importer writes its jobs with `drafts`.

An *original* is the crontab entry or the timer that a job was imported from, and the importer
supplies them as `Originals`. A *move* is the switch of one job from its original.
"""
