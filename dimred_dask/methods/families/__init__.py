"""Base classes: what several methods have in common."""
