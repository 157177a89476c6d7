"""Hypothesis strategies for sources, bindings and options."""
