"""Inference methods: each gives an objective for the hyperparameters, and conditions a process on its data."""
