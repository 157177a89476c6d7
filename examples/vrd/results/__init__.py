"""Measuring models, one or many."""
