"""Built-in launchers of workers."""
