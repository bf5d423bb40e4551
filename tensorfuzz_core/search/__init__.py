"""The fuzzing loop. Start reading at `Search` in loop.py."""
