"""The built-in models, in stock torch layers."""
