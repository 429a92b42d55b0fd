"""Trees that are grown on histograms: boosted ones, and a forest for large data."""
