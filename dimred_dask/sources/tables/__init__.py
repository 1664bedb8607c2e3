"""Files of named columns, read through Arrow."""
