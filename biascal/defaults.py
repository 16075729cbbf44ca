"""Defaults that the command line, the functions and the notebooks share."""

SEED = 20261018
LEVEL = 0.95
DRAWS = 400  # of a regression's bootstrap
PERMUTATIONS = 999
