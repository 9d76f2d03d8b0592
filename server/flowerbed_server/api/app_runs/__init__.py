"""Runs a Flower app of the user's, and records it as a run."""
