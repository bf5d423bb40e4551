"""Two concentric spheres: a task in which every input has a known answer."""
