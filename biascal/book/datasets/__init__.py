"""The data sets that the chapters study."""
