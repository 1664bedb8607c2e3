"""What a pass reads: a stored matrix, and the dataset that is made of it."""
