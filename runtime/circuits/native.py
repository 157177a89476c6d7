"""Running a circuit's kernel on a batch."""

from functools import cache
from itertools import accumulate

import numpy
import torch
from torch import Tensor

from ..loops.machine import Machine
from ..loops.routines import TYPE_OF, in_memory
from ..loops.runner import Threads, runner_on, table_of
from .circuit import Circuit, Layout
from .kernel import Job, Variant, kernel_text

# The bytes of one thread's values and adjoints, past which it takes one row at a time.
LARGEST_BLOCK = 1 << 26
# Fewer edges than this, over all blocks, are done before a second thread has started.
WORTH_SHARING = 4000


@cache
def _address(machine: Machine, variant: Variant) -> int:
    return machine.address(kernel_text(variant))


def run_kernel(
    machine: Machine,
    job: Job,
    circuit: Circuit,
    layout: Layout,
    inputs: Tensor,
    gates: Tensor,
    given: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's logarithm of the total, in float64, and what else the job gives."""
    (rows, atoms), threads = inputs.shape, torch.get_num_threads()
    inputs, gates = in_memory(inputs), gates.contiguous()
    has_labels = given is not None and job in (Job.COUNT, Job.GRADIENT)
    given = inputs if given is None else in_memory(given)
    totals = inputs.new_empty(rows, dtype=torch.float64)
    if job in (Job.MODE, Job.SAMPLE):
        outputs = inputs.new_empty((rows, layout.variables), dtype=torch.long)
    else:
        outputs = totals if job is Job.COUNT else inputs.new_empty((rows, atoms))
    pointers = [tensor.data_ptr() for tensor in (inputs, gates, given, totals, outputs)]
    pointers += [array.ctypes.data for array in (layout.table, circuit.starts, circuit.edges)]
    sizes = [atoms, gates.shape[1], layout.variables, len(layout.segments), circuit.first_node, circuit.slots]
    for is_wide in (False, True):
        variant = Variant(job, is_wide, TYPE_OF[inputs.dtype], layout.forms, machine.lanes, has_labels)
        width = variant.numbers.width
        if rows <= 2 or 16 * width * machine.lanes * circuit.slots > LARGEST_BLOCK:
            variant = variant._replace(lanes=1)
        lanes = variant.lanes
        blocks = -(-rows // lanes)
        tasks = min(threads, blocks) if blocks * (len(circuit.edges) + 8 * atoms) > WORTH_SHARING else 1
        nodes, columns = width * circuit.slots, max(atoms, gates.shape[1], 1)
        lengths = nodes, nodes, columns, columns, has_labels * width * circuit.first_node  # as in SCRATCH
        *offsets, step = accumulate([8 * lanes * length + 63 & -64 for length in lengths], initial=0)
        scratch = numpy.empty(tasks * step + 64, numpy.uint8)
        kernel, start, calls = _address(machine, variant), scratch.ctypes.data + 63 & -64, []
        for task in range(tasks):
            areas = [start + task * step + at for at in offsets]
            ends = [min(rows, blocks * at // tasks * lanes) for at in (task, task + 1)]
            calls.append([[kernel, *pointers, *areas, *ends, *sizes]])
        if not runner_on(machine)(table_of([calls]), b"", b"", Threads.openmp, threads):
            break
    return totals, outputs
