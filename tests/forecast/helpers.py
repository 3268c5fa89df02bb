def timed_events(forecast):
    """Every event with its time and its job. Those of one job are in order."""
    for track in forecast.tracks:
        for start, interval in zip(forecast.hours, track.hours, strict=True):
            for time, event in interval.events(start):
                yield from ((time, names[event.job], event) for names in track.equivalents)
