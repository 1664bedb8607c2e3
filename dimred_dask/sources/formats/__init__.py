"""One module for each format. Its `read(source, request)` gives a `Part` or a `Table`."""
