"""Checks and effect sizes for the chapters on differential bias."""
