"""Says where a row that the classifier has judged goes wrong, and what to do about it."""
