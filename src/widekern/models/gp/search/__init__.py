"""The search for hyperparameters: their priors, the starts that the data suggest, and the climbs from those."""
