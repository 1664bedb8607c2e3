"""Distances, neighbour graphs and the layouts that are made of them."""
