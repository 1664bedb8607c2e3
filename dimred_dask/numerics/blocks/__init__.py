"""Small operations on blocks of rows, dense or sparse."""
