"""Running a function on two gloo ranks, on loopback."""

import os
import sys
from datetime import timedelta

import torch
from torch import distributed


def on_two_ranks(work, folder):
    torch.multiprocessing.spawn(_run, args=(work, folder), nprocs=2)


def _run(rank, work, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    work(rank, folder)
    distributed.barrier()
    # gloo's threads can abort a process while the interpreter shuts down, after the work has succeeded.
    os._exit(0)
