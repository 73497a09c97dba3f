"""Deployment Points, and the metrics and gates that are stated about them. Pure rules; no I/O."""
