"""Designs: how a user's data and settings become the rows, the prior mean and the units of one process."""
