"""Workers, each in a process of its own. Nothing here is imported until a run needs one."""
