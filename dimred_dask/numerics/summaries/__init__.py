"""Sums over rows that merge, and the precision that they need."""
