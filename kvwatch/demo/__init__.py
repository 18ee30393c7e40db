"""The daemon on a bundled recording of three nodes with batch calls. One worker stalls, and another is restarted."""
