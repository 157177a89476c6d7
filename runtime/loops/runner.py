"""The native function that runs a table of kernels, with torch's own threads.

The table is a list of phases, each its number of tasks and for each task where its calls begin and end.
A call is a kernel's address, the length of its row, and that row. Tasks write to places of their own, so the
number of threads that turn up changes no result. A thread takes the same task in every phase, and so finds
its data in its cache.
"""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import torch

from .machine import Machine

_TEXT = """
define internal void @work(ptr %shared, i64 %member, i64 %members) nounwind {
entry:
  %table = load ptr, ptr %shared
  %frame.at = getelementptr ptr, ptr %shared, i64 1
  %frame = load ptr, ptr %frame.at
  %bases.at = getelementptr ptr, ptr %shared, i64 2
  %bases = load ptr, ptr %bases.at
  %phase.at = getelementptr ptr, ptr %shared, i64 3
  %phase = load ptr, ptr %phase.at
  %tasks = load i64, ptr %phase
  %ranges = getelementptr i64, ptr %phase, i64 1
  %status = getelementptr ptr, ptr %shared, i64 5
  br label %take
take:
  %task = phi i64 [%member, %entry], [%following, %continue], [%following, %stopped]
  %following = add i64 %task, %members
  %any = icmp ult i64 %task, %tasks
  br i1 %any, label %begin, label %done
begin:
  %first.at = getelementptr [2 x i64], ptr %ranges, i64 %task, i64 0
  %first = load i64, ptr %first.at
  %end.at = getelementptr [2 x i64], ptr %ranges, i64 %task, i64 1
  %end = load i64, ptr %end.at
  br label %call
call:
  %place = phi i64 [%first, %begin], [%next, %continue]
  %kernel.at = getelementptr i64, ptr %table, i64 %place
  %kernel = load ptr, ptr %kernel.at
  %length.at = getelementptr i64, ptr %kernel.at, i64 1
  %length = load i64, ptr %length.at
  %row = getelementptr i64, ptr %kernel.at, i64 2
  %stop = call i64 %kernel(ptr %row, ptr %frame, ptr %bases)
  %stops = icmp ne i64 %stop, 0
  br i1 %stops, label %stopped, label %continue
continue:
  %row.place = add i64 %place, 2
  %next = add i64 %row.place, %length
  %more = icmp ult i64 %next, %end
  br i1 %more, label %call, label %take
stopped:
  %old = atomicrmw or ptr %status, i64 %stop monotonic
  br label %take
done:
  ret void
}

define internal void @join(ptr %shared) nounwind {
  %openmp.at = getelementptr ptr, ptr %shared, i64 4
  %openmp = load ptr, ptr %openmp.at
  %which.at = getelementptr ptr, ptr %openmp, i64 1
  %which = load ptr, ptr %which.at
  %count.at = getelementptr ptr, ptr %openmp, i64 2
  %count = load ptr, ptr %count.at
  %member = call i32 %which()
  %members = call i32 %count()
  %first = zext i32 %member to i64
  %step = zext i32 %members to i64
  call void @work(ptr %shared, i64 %first, i64 %step)
  ret void
}

define i64 @NAME(ptr %table, ptr %frame, ptr %bases, ptr %openmp, i32 %threads) nounwind {
entry:
  %shared = alloca ptr, i32 6
  store ptr %table, ptr %shared
  %frame.at = getelementptr ptr, ptr %shared, i64 1
  store ptr %frame, ptr %frame.at
  %bases.at = getelementptr ptr, ptr %shared, i64 2
  store ptr %bases, ptr %bases.at
  %phase.at = getelementptr ptr, ptr %shared, i64 3
  %openmp.at = getelementptr ptr, ptr %shared, i64 4
  store ptr %openmp, ptr %openmp.at
  %status = getelementptr ptr, ptr %shared, i64 5
  store i64 0, ptr %status
  br label %look
look:
  %phase = phi ptr [%table, %entry], [%next, %finish]
  %tasks = load i64, ptr %phase
  %stop = load i64, ptr %status
  %is.last = icmp eq i64 %tasks, 0
  %stops = icmp ne i64 %stop, 0
  %ends = or i1 %is.last, %stops
  br i1 %ends, label %done, label %start
start:
  store ptr %phase, ptr %phase.at
  %several = icmp ugt i64 %tasks, 1
  %can = icmp ne ptr %openmp, null
  %shares = and i1 %several, %can
  br i1 %shares, label %together, label %alone
together:
  %parallel = load ptr, ptr %openmp
  call void %parallel(ptr @join, ptr %shared, i32 %threads, i32 0)
  br label %finish
alone:
  call void @work(ptr %shared, i64 0, i64 1)
  br label %finish
finish:
  %ranges = getelementptr i64, ptr %phase, i64 1
  %next = getelementptr [2 x i64], ptr %ranges, i64 %tasks
  br label %look
done:
  ret i64 %stop
}
"""
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_char_p] * 4, ctypes.c_int32)


class Threads:
    """Addresses in torch's OpenMP library. A pool of our own would fight that for the cores."""

    openmp: bytes | None = None


with suppress(AttributeError):  # torch was built without OpenMP
    _library, _names = (
        ctypes.CDLL(torch._C.__file__),
        ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"),
    )
    Threads.openmp = struct.pack(
        "3P", *[ctypes.cast(getattr(_library, name), ctypes.c_void_p).value for name in _names]
    )

if hasattr(
    os, "register_at_fork"
):  # a child has none of its parent's threads, and OpenMP would wait for them
    os.register_at_fork(after_in_child=lambda: setattr(Threads, "openmp", None))


@cache
def runner_on(machine: Machine) -> Callable[[bytes, bytes, bytes, bytes | None, int], int]:
    return _SIGNATURE(machine.address(_TEXT))


def table_of(phases: Sequence[Sequence[Sequence[Sequence[int]]]]) -> bytes:
    """From phases of tasks of calls, each of which is a kernel's address and its row."""
    heads: list[int] = []
    calls: list[int] = []
    start = sum(1 + 2 * len(tasks) for tasks in phases) + 1
    for tasks in phases:
        heads.append(len(tasks))
        for task in tasks:
            heads.append(start + len(calls))
            for kernel, *row in task:
                calls += [kernel, len(row), *row]
            heads.append(start + len(calls))
    return integers_as_bytes([*heads, 0, *calls])


def integers_as_bytes(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)
