"""Evaluating a circuit for a batch of rows: probabilities, marginals, modes and draws."""
