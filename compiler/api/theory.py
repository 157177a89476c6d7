"""A compiled knowledge base, as a torch module."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from torch import Tensor, nn

from fol.errors import OptionError
from fol.syntax import KnowledgeBase, Sets, SourceLike, require_positive_weight
from fol.syntax.knowledge import Symbol

from ...runtime.execute.ranks import has_process_group
from ..driver.bindings import classify, gather_bindings
from ..driver.driver import Driver
from ..driver.explain import code, explain, show_stages
from ..options import Options, read_options
from ..setting import Mode, Setting
from .compiled import Compiled
from .groundings import Groundings
from .result import Result
from .sources import read_source
from .violations import Violations

Bindings = Mapping[str, Any]


def compile(
    source: SourceLike, groundings: Bindings | None = None, *, sets: Sets | None = None, **options: Any
) -> "Theory":
    """Compiles a knowledge base, source text or a `Path`. `groundings` binds symbols for every call."""
    return Theory(read_source(source, sets), groundings, read_options(options))


class Theory(nn.Module):
    """Call it with the remaining bindings, as a dict or by keyword, to get a `fol.Result`."""

    def __init__(self, knowledge: KnowledgeBase, groundings: Bindings | None, options: Options) -> None:
        super().__init__()
        require_positive_weight(knowledge)
        self.knowledge, self.options, self.validate = knowledge, options, options.validate
        self._compiled = Compiled(knowledge, options)
        groundings = gather_bindings(groundings, {}, self._compiled.symbols)
        for name, value in groundings.items():
            classify(value, self._compiled.symbols[name])
        self.groundings = Groundings(groundings)

    if TYPE_CHECKING:

        def __call__(self, bindings: Bindings | None = None, /, **more: Any) -> Result: ...

    def forward(self, bindings: Bindings | None = None, /, **more: Any) -> Result:
        bound, compiled = self._bind(bindings, more), self._compiled
        exponent, truths, sat, loss, *logs = compiled.driver_for(bound, self.validate).run(
            bound, self._mode()
        )
        return Result(truths, sat, loss, tuple(logs), compiled.directory, exponent)

    @overload
    def query(self, text: str, bindings: Bindings | None = None, /, **more: Any) -> Tensor: ...

    @overload
    def query(self, text: list[str], bindings: Bindings | None = None, /, **more: Any) -> list[Tensor]: ...

    def query(self, text: str | Sequence[str], bindings: Bindings | None = None, /, **more: Any) -> Any:
        """The truth of a formula. With a head, as in `x, y: ride(y, x)`, it has an axis for each variable.

        A list of formulas gives a list of truths, for which each grounding runs once.
        """
        texts = tuple(text) if isinstance(text, list | tuple) else (text,)
        if not all(isinstance(each, str) for each in texts):
            raise OptionError(f"a query is a string, and several are a list of strings; got {text!r}")
        driver = self._compiled.query_driver(texts)
        answers = driver.run(self._bind(bindings, more, driver.task.usage.symbols), Mode(self.validate))
        return answers[0] if isinstance(text, str) else list(answers)

    def instances(
        self, bindings: Bindings | None = None, /, axioms: Sequence[str] | None = None, **more: Any
    ) -> dict[str, Tensor]:
        """For each axiom its truths, with an axis for each variable of its leading `forall`s.

        They are 1 where a guard fails. `axioms` names statements, or single axioms of a `for`.
        """
        chosen = (axioms,) if isinstance(axioms, str) else None if axioms is None else tuple(axioms)
        names, driver = self._compiled.instances(chosen)
        answers = driver.run(self._bind(bindings, more, driver.task.usage.symbols), Mode(self.validate))
        return dict(zip(names, answers, strict=True))

    def violations(
        self, bindings: Bindings | None = None, /, k: int = 5, names: Any = None, **more: Any
    ) -> Violations:
        """For each axiom its `k` least true instances, with their individuals and the truth of each atom.

        `names` lists those of some domains' rows. In a source with a symbol `names`, it binds that.
        """
        if names is not None and "names" in self._compiled.symbols:
            more, names = {**more, "names": names}, None
        if isinstance(k, bool) or not isinstance(k, int) or k < 1:
            raise OptionError(f"k must be a whole number, at least 1; got {k!r}")
        return self._compiled.finder(k).find(
            self._bind(bindings, more), self.validate, {} if names is None else names
        )

    def explain(self, bindings: Bindings | None = None, /, **more: Any) -> str:
        """The plan for these bindings. Only guards are evaluated, to learn how many instances pass them."""
        return explain(*self._read(bindings, more))

    def code(self, bindings: Bindings | None = None, /, **more: Any) -> str:
        """The generated graph and its kernels, as Python."""
        driver, setting, _ = self._read(bindings, more)
        return code(driver.find(setting))

    def stages(self, bindings: Bindings | None = None, /, **more: Any) -> dict[str, str]:
        """What each stage of the compiler gives, as text for contributors."""
        driver, setting, _ = self._read(bindings, more)
        return show_stages(driver, setting)

    def extra_repr(self) -> str:
        return f"{len(self.knowledge.axioms)} axioms, logic={self.options.logic}"

    def _bind(
        self, bindings: Bindings | None, more: Bindings, symbols: Mapping[str, Symbol] | None = None
    ) -> Bindings:
        return {
            **self.groundings.current(),
            **gather_bindings(bindings, more, symbols or self._compiled.symbols),
        }

    def _read(self, bindings: Bindings | None, more: Bindings) -> tuple[Driver, Setting, list[Any]]:
        bound = self._bind(bindings, more)
        driver = self._compiled.driver_for(bound, self.validate)
        return driver, *driver.read(bound, self._mode())

    def _mode(self) -> Mode:
        distributed = bool(self._compiled.semantics.sharded) and has_process_group()
        return Mode(self.validate, self.training and self._compiled.samples, distributed)
