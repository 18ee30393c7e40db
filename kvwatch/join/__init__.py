"""Gathers events by trace id and decides when a trace is whole. Pure: time arrives as an argument."""
