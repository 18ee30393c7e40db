"""`kvwatch join`: puts the lines from all agents together into whole traces."""
