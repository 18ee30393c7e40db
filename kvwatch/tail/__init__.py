"""Finds log files and hands out their records in blocks, each byte once."""
