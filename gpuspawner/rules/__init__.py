"""Decisions as pure functions: no I/O, and the time is passed in."""
