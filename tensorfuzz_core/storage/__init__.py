"""The run directory. docs/run-directory.md describes the format."""
