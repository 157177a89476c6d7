"""All workloads by name, built the same way in every process."""

import ltn
import torch

from benchmarks import clauses, counts, crossings, enhancers, graphs, rule_sets, small_theories
from benchmarks.workload import Contest

WORKLOADS = {
    workload.name: workload
    for module in (rule_sets, clauses, crossings, graphs, counts, enhancers, small_theories)
    for workload in module.WORKLOADS
}


def contest_of(name: str, device: str) -> Contest:
    torch.manual_seed(0)
    if device != "cpu":  # a default device slows every call of torch a little
        torch.set_default_device(device)
    ltn.device = torch.device(device)
    return WORKLOADS[name].build()
