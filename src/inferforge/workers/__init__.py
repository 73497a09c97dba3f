"""Task Loops on Temporal. It decides only where and when: the records hold all state, and `loop` every rule."""
