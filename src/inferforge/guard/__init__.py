"""What may leave the harness. So far: keeping secrets out of records (G5)."""
