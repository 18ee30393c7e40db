"""Per-phase latency metrics, evidence and blame from openYuanrong datasystem logs.

The public interface is the command line, its JSON, the metrics and the HTTP routes.
Of the Python names, only `__version__` is public.
"""

__version__ = "0.2.0"
