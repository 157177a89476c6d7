"""Ready groundings. Bound bare, the networks give truths; `logits=True` suits `fol.logits`."""

from fol.runtime.networks import MLP, Embedding, TensorNetwork

__all__ = ["MLP", "Embedding", "TensorNetwork"]
