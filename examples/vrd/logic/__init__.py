"""The rule files, and what follows from them for one dataset."""
