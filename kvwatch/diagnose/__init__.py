"""From the events of one trace to requests with phases and a culprit. Pure."""
