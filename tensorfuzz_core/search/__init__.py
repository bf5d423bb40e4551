"""The fuzzing loop. Start reading at `Search.step` in loop.py."""
