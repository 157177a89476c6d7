"""Schedulers whose numbers can be changed one at a time. version1/ has a checkpoint of each."""

import torch
from torch.optim import SGD, Adam
from torch.optim import lr_scheduler as schedulers

import fol
from tests.training.models import make_batch, make_theory


class FadingMomentum(schedulers.LRScheduler):
    def __init__(self, optimizer, fade):
        self.fade, self.calls = fade, 0
        super().__init__(optimizer)

    def get_lr(self):
        self.calls += 1
        for group in self.optimizer.param_groups:
            group["momentum"] *= self.fade if self.last_epoch else 1
        return self.base_lrs


def sequence(optimizer, switch=2, period=8, second=schedulers.CosineAnnealingLR):
    parts = [schedulers.LinearLR(optimizer, 0.5), second(optimizer, period)]
    return schedulers.SequentialLR(optimizer, parts, [switch])


def chain(optimizer, milestones=(2, 7)):
    parts = [schedulers.ExponentialLR(optimizer, 0.9), schedulers.MultiStepLR(optimizer, milestones)]
    return schedulers.ChainedScheduler(parts)


SCHEDULES = {
    "one_cycle": lambda o, total=12: schedulers.OneCycleLR(o, 0.1, total_steps=total),
    "cyclic": lambda o, top=0.9: schedulers.CyclicLR(o, 0.01, 0.1, step_size_up=3, max_momentum=top),
    "restarts": lambda o, first=2: schedulers.CosineAnnealingWarmRestarts(o, first, T_mult=2),
    "plateau": lambda o, patience=1: schedulers.ReduceLROnPlateau(o, "max", patience=patience),
    "function": lambda o, end=20: schedulers.LambdaLR(o, lambda step: 1 - step / end),
    "custom": lambda o, fade=0.9: FadingMomentum(o, fade),
    "sequence": sequence,
    "chain": chain,
}


def train(path, name, steps, optimizer=None, **changes):
    kind, settings = (SGD, {"momentum": 0.9}) if name in ("cyclic", "custom") else (Adam, {})
    theory = make_theory()
    torch.manual_seed(0)
    fol.fit(
        theory,
        make_batch(),
        steps=steps,
        checkpoint=path,
        optimizer=lambda parameters: kind(parameters, 0.05, **settings | (optimizer or {})),
        scheduler=lambda optimizer: SCHEDULES[name](optimizer, **changes),
    )
    return theory
