"""The base learners, one family in each file or folder."""
