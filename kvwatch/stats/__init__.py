"""Statistics that the query commands and the pages share."""
