"""What only the study needs. Nothing that calibrates or compares imports it."""
