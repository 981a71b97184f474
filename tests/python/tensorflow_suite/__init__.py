"""Builds frozen graphs. `writer` does so by itself; the other modules need TensorFlow."""
