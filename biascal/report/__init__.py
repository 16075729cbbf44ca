"""HTML and PDF reports, claims, and running the study."""
