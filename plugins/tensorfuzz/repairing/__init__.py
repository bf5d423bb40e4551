"""Changes a narrow or quantised model until a new search of it is clean."""
