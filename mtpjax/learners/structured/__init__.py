"""Linear models whose targets share a graph, a few factors or a few features."""
