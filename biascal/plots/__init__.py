"""Results to figures. Nothing is fitted here."""
