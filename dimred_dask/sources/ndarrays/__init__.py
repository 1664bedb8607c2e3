"""Stored arrays of any number of axes, and how they become matrices."""
