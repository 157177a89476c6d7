"""fol compiles first-order logic to PyTorch.

The public names load on first use, so that reading and checking a source never imports torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

# In a checkout the subpackages lie beside this folder, not inside it.
_root = Path(__file__).parent.parent
if (_root / "setup.cfg").is_file() and (_root / "grammar").is_dir():
    __path__.append(str(_root))

_HOMES = {
    "fol.errors": [
        "BindingError",
        "ConflictError",
        "Error",
        "LimitError",
        "SourceError",
        "SourceWarning",
        "TracingError",
    ],
    "fol.syntax": ["Axiom", "KnowledgeBase", "adapt", "load", "parse", "parse_formula"],
    "fol.rule_files": ["convert"],
    "fol.runtime.truth.aggregators": ["Aggregator"],
    "fol.runtime.truth.logics": ["Logic"],
    "fol.runtime.data.markers": ["logits", "tuples"],
    "fol.compiler.api.constraint": ["Constraint"],
    "fol.compiler.api.worlds": ["Worlds"],
    "fol.compiler.api.enhancer": ["Enhancer"],
    "fol.compiler.api.result": ["Result"],
    "fol.compiler.api.theory": ["Theory", "compile"],
    "fol.training": ["CheckpointError", "History", "TrainingError", "fit"],
}

if TYPE_CHECKING:
    from fol import nn as nn
    from fol.compiler.api.constraint import Constraint as Constraint
    from fol.compiler.api.enhancer import Enhancer as Enhancer
    from fol.compiler.api.result import Result as Result
    from fol.compiler.api.theory import Theory as Theory
    from fol.compiler.api.theory import compile as compile
    from fol.compiler.api.worlds import Worlds as Worlds
    from fol.errors import BindingError as BindingError
    from fol.errors import ConflictError as ConflictError
    from fol.errors import Error as Error
    from fol.errors import LimitError as LimitError
    from fol.errors import SourceError as SourceError
    from fol.errors import SourceWarning as SourceWarning
    from fol.errors import TracingError as TracingError
    from fol.rule_files import convert as convert
    from fol.runtime.data.markers import logits as logits
    from fol.runtime.data.markers import tuples as tuples
    from fol.runtime.truth.aggregators import Aggregator as Aggregator
    from fol.runtime.truth.logics import Logic as Logic
    from fol.syntax import Axiom as Axiom
    from fol.syntax import KnowledgeBase as KnowledgeBase
    from fol.syntax import adapt as adapt
    from fol.syntax import load as load
    from fol.syntax import parse as parse
    from fol.syntax import parse_formula as parse_formula
    from fol.training import CheckpointError as CheckpointError
    from fol.training import History as History
    from fol.training import TrainingError as TrainingError
    from fol.training import fit as fit
else:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name: str) -> object:
        if name in ("nn", "testing"):
            return import_module(f"fol.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(home), name)
                return globals()[name]
        raise AttributeError(f"module 'fol' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "nn", "testing"]
