"""A suite is a module with a one-line docstring and a function `run(bench)`.

A contender's process imports the module that holds its function, so such a module imports heavy
libraries inside its functions.
"""
