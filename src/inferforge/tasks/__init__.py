"""Tasks: their Contract, their events, the state that those fold into, and the rules of their life. No I/O."""
