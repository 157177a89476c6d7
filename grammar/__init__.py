"""The syntax of .fol files: `fol.lark` for the parser, `fol.tmLanguage.json` for editors."""

from pathlib import Path

LARK = Path(__file__).with_name("fol.lark")
TEXTMATE = Path(__file__).with_name("fol.tmLanguage.json")
