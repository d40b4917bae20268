"""Scalar formulas, each written once, and the compiled loops over them."""
