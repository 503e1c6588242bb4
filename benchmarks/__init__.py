"""Scripts that measure the library. Run each from the root with ``python -m``."""
