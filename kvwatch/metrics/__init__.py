"""The Prometheus metrics: their catalogue, their counts and their exposition."""
