"""Integrals over hyperparameters, which give the evidence and the draws from their posterior."""
