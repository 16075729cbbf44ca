"""Comparing and harmonising protocols, from specimens that were measured repeatedly."""
