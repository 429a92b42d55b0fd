"""How programs run: precision, platforms, batches and devices."""
