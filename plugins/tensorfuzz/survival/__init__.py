"""How a run outlives a model that hangs, or ends its process."""
