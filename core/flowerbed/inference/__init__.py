"""Uses a saved model, in the same way on the laptop and on a board."""
