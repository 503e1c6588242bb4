"""Reproductions of the two papers, through the public interface alone."""
