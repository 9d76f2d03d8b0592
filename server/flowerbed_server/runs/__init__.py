"""A run's folder, and the summary and history that derive from it."""
