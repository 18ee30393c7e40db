"""Logs as people hold them, in any form and order, turned into requests."""
