"""The one way from bindings to a cached program."""
