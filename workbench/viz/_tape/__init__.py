"""The tape view: a function's graph beside its source, one sweep after the other."""
