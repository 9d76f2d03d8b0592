"""Makes a standard Flower app of an experiment, and serves it."""
