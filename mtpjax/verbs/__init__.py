"""`fit`, `predict` and the other functions that users call on a model."""
