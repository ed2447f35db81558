"""Terminal output, pictures and HTML."""
