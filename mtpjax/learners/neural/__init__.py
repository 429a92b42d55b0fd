"""Neural networks: your own, and a multilayer perceptron."""
