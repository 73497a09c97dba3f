"""Infer-forge: an agent proposes; the harness measures, judges and records."""

__version__ = "0.7.0"
