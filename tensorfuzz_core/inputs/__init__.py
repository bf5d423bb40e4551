"""Valid rows: the seeds, and the limits that every row is held to."""
