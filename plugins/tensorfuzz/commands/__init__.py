"""The verbs of the `tensorfuzz` command."""
