"""The one door for data: every container and dtype becomes checked numbers here, with its names."""
