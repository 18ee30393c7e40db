"""The query commands: selecting, summing up and printing requests."""
