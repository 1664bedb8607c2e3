"""Fitting the steps of a job, applying them, and setting their limits."""
