"""From a checked knowledge base to a `torch.fx` graph. `pipeline.py` lists the stages."""
