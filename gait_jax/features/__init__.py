"""Fixed descriptors of a person's appearance."""
