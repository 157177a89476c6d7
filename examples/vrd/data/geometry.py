"""What the two boxes of a pair say about each other. The y axis points down."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

JOINT_FEATURES = 7
PAPER_FEATURES = 8 + JOINT_FEATURES
RICH_FEATURES = 44
SUREST_LAYOUT = 8  # a logit
LAYOUTS = (
    *("Higher", "Lower", "Leftward", "Rightward", "Stacked", "Abreast", "Within", "Encloses"),
    *("Touches", "Close", "Nearer", "Farther", "Bigger", "Smaller", "Taller"),
)


@dataclass(frozen=True)
class Rectangles:
    """`[rows, 2]` corners as (x, y), scaled so that a picture's boxes reach 1 on both axes."""

    low: Tensor
    high: Tensor

    @cached_property
    def size(self) -> Tensor:
        return self.high - self.low

    @cached_property
    def centre(self) -> Tensor:
        return (self.low + self.high) / 2

    @cached_property
    def area(self) -> Tensor:
        return self.size.prod(dim=1, keepdim=True)


class Geometry:
    """Measures of subject boxes against object boxes, both `[rows, 4]` and of positive area."""

    def __init__(self, subjects: Tensor, objects: Tensor) -> None:
        self.subject = s = Rectangles(*subjects.split(2, dim=1))
        self.object = o = Rectangles(*objects.split(2, dim=1))
        # Per axis: the length that the boxes share, or minus the gap between them.
        self.shared = torch.minimum(s.high, o.high) - torch.maximum(s.low, o.low)
        intersection = self.shared.clamp(min=0).prod(dim=1, keepdim=True)
        self.subject_inside, self.object_inside = intersection / s.area, intersection / o.area
        self.iou = intersection / (s.area + o.area - intersection)
        self.offset = s.centre - o.centre
        self.distance = self.offset.norm(dim=1, keepdim=True)
        self.direction = self.offset / self.distance.clamp(min=1e-9)
        self.mean_size = (s.size + o.size) / 2

    def paper_features(self) -> Tensor:
        """Equations 8 and 9 of the LTN paper without the class scores; the joint features come last."""
        s, o = self.subject, self.object
        # The authors' code squashes the ratio of the areas in this way.
        ratios = [a.area.expm1() / (b.area + 1).expm1() for a, b in ((s, o), (o, s))]
        cosine, sine = self.direction.split(1, dim=1)
        joint = [self.subject_inside, self.object_inside, *ratios, self.distance, sine, -cosine]
        return torch.cat([s.low, s.high, o.low, o.high, *joint], dim=1)

    def rich_features(self) -> Tensor:
        """Places, log sizes, and offsets relative to the boxes' own sizes, all of about unit spread."""
        s, o = self.subject, self.object
        places = [4 * corner - 2 for corner in (s.low, s.high, o.low, o.high)]
        sizes = [s.size.log() + 1.5, o.size.log() + 1.5, (s.size / o.size).log()]
        shapes = [box.size.log().diff(dim=1) for box in (s, o)]
        lengths = (self.offset, s.low - o.low, s.high - o.high, self.shared)
        relative = [(2 * length / box.size).asinh() / 1.5 for length in lengths for box in (s, o)]
        covered = [3 * self.shared.clamp(min=0) / box.size - 1.5 for box in (s, o)]
        overlaps = [3 * self.subject_inside - 1, 3 * self.object_inside - 1, 5 * self.iou]
        centres = [1.5 * self.direction, 4 * self.distance - 1, 4 * self.offset]
        return torch.cat([*places, *sizes, *shapes, *relative, *covered, *overlaps, *centres], dim=1)

    def layout(self, names: Sequence[str]) -> Tensor:
        """The logits `[rows, names]` of some of the `LAYOUTS`."""
        s, o = self.subject, self.object
        right, down = (self.offset / self.mean_size).unbind(dim=1)
        shared_x, shared_y = (self.shared / torch.minimum(s.size, o.size)).unbind(dim=1)
        gap = (-self.shared / self.mean_size).amax(dim=1)
        base_lower = ((s.high - o.high) / self.mean_size)[:, 1]
        bigger = (s.area / o.area).log()[:, 0]
        margins = {
            "Higher": -3 * (down + 0.1),
            "Lower": 3 * (down - 0.1),
            "Leftward": -2 * (right + 0.2),
            "Rightward": 2 * (right - 0.2),
            "Stacked": 2 * (shared_x - 0.5),
            "Abreast": torch.minimum(2 * (shared_y - 0.4), 2 * (right.abs() - 0.4)),
            "Within": 3 * (self.subject_inside[:, 0] - 0.65),
            "Encloses": 3 * (self.object_inside[:, 0] - 0.65),
            "Touches": 5 * (0.02 - gap),
            "Close": 2 * (0.6 - gap),
            "Nearer": 3 * base_lower,
            "Farther": -3 * base_lower,
            "Bigger": bigger,
            "Smaller": -bigger,
            "Taller": 3 * (s.size / o.size)[:, 1].log(),
        }
        return SUREST_LAYOUT * (torch.stack([margins[name] for name in names], dim=1) / 2).tanh().float()
