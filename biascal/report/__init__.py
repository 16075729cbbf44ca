"""Results to files and pages; showing and running a notebook."""
