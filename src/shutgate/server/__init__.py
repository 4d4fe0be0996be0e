"""`shutgate serve`: the gate in a process of its own, behind HTTP."""
