"""The plan of a source without any data, for `fol explain`."""

from collections.abc import Mapping
from typing import Any

import torch

from fol.errors import BindingError
from fol.syntax.knowledge import KnowledgeBase

from ...runtime.data.markers import tuples
from ..driver.explain import NeedsData, explain
from ..options import read_options
from ..setting import Mode
from .compiled import Compiled


def explain_sizes(knowledge: KnowledgeBase, sizes: Mapping[str, int], **options: Any) -> str:
    """The plan without data: groundings are taken to be callables, and relations to be random."""

    def unknown(*_: object) -> None:
        raise NeedsData

    driver = Compiled(knowledge, read_options(options)).driver
    usage, generator = driver.task.usage, torch.Generator().manual_seed(0)

    def size_of(domain: str) -> int:
        symbol = usage.symbols[domain]
        if domain not in sizes and symbol.size is None:
            raise BindingError(
                f"the size of `{domain}` is not given", symbol.span, f"add --size {domain}=1000"
            )
        return sizes.get(domain, symbol.size or 0)

    bindings: dict[str, Any] = {}
    for name in usage.names:
        symbol = usage.symbols[name]
        if symbol.role == "domain" and name not in usage.required and name not in sizes:
            continue
        if symbol.role == "domain":
            rows = torch.empty(size_of(name), 0)
            bindings[name] = (rows,) * usage.columns[name] if name in usage.columns else rows
        elif symbol.role == "relation" and name in sizes:
            bounds = {
                position: size_of(domain)
                for position, domain in usage.domains[name]
                if domain in usage.required or domain in sizes
            }
            columns = [
                torch.randint(max(bounds.get(at, sizes[name]), 1), (sizes[name],), generator=generator)
                for at in range(len(symbol.signature))
            ]
            bindings[name] = tuples(torch.stack(columns))
        elif symbol.tuples is None:
            bindings[name] = 2.0 if symbol.role in ("constant", "weight", "exponent") else unknown
    return explain(driver, *driver.read(bindings, Mode(validate=False, sampling=True)), guess=True)
