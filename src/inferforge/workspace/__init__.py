"""The folder in which an engineer's Tasks live."""
