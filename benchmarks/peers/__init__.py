"""This library and its peers, in turn, on the same streams."""
