"""Changes a low-precision or quantised model until a new search of it is clean."""
