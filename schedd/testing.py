"""Testing code that enqueues, with no daemon."""
