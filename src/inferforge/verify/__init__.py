"""Verification: checks produce metrics, and one judge decides."""
