"""Table readers, one module per file format."""
