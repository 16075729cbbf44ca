"""Defaults that the command line, the functions and the notebooks share."""

SEED = 20261018
LEVEL = 0.95
DRAWS = 400  # of a regression's bootstrap
PERMUTATIONS = 999
METHODS = ("default", "conformal", "one-control", "contamination", "dm", "dm-envelope")
STANDARD_ERROR = 0.15  # log scale; the deviation that the makers of standards allow
AMOUNT_ERROR = 0.15  # log scale; of a pipetted spike or a measured load
MOST_ROWS, MOST_WIDE_CELLS = 2_000_000, 20_000_000  # of a CSV file, without --all-rows
