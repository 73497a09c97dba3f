"""The kinds of check. Each produces metrics for one arm, and has no notion of "better"."""
