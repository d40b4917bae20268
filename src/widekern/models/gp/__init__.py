"""Gaussian processes: the function given hyperparameters, the hyperparameters given data, and the model."""
