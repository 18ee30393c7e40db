"""The timeline of changes: what started, stopped, filled up or got busier, as the logs alone show it. Pure."""
