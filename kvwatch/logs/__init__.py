"""What the datasystem writes, and how its text becomes events. Pure: no files, clocks or `await`."""
