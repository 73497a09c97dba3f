"""Turning a Point into a running server, and a launch script or a running server into a Point."""
