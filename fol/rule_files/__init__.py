"""Other systems' rule files, as `.fol` source. It never imports torch."""

from fol.rule_files.converting import FORMATS, convert

__all__ = ["FORMATS", "convert"]
