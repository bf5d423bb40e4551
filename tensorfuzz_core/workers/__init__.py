"""Several workers, each in a process of its own. Nothing here is imported by a run with one."""
