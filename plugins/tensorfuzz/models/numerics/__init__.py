"""One account of floating point for every framework: risky operations, formats and causes."""
