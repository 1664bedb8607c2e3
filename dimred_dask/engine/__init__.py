"""Datasets and the two verbs that touch them: `reduce` and `Dataset.map`."""
