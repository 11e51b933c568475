"""Checking a user's training data, and fitting a new model's coding to it."""
