"""Several workers on Ray. Nothing here is imported by a run with one."""
