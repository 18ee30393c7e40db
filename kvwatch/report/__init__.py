"""HTML pages: the report, the daemon's snapshots, and the page of one trace."""
