"""Puts a run's model on the boards, and takes it back."""
