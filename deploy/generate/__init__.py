"""Derives dashboards, rules, manifests and references from kvwatch's own tables. Run `python -m deploy.generate`."""
