"""Building a result or appending to one, and publishing it."""
