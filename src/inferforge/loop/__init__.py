"""The Task Loop: define a Loop Block, route it, execute it, and ask "Task Goal Met?" (L1)."""
