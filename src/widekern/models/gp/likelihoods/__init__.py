"""Likelihoods: how measurements scatter about the function."""
