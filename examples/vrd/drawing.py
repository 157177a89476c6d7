"""Drawing a scene graph on the boxes that it connects."""

from collections import defaultdict
from pathlib import Path

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from PIL import Image

from fol.files import atomic_write

from .data.scenes import InputError, Scene
from .data.vocabulary import Vocabulary

FORMATS = ("svg", "png", "pdf")
BEND = 0.25


def box_name(scene: Scene, names: Vocabulary, row: int) -> str:
    """The class, and the box's place in the input, counted from 0."""
    return f"{names.classes[scene.labels[row]]} #{row}"


def save_figure(figure: Figure, path: Path) -> None:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"cannot draw to {path}: expected a name ending in .{', .'.join(FORMATS)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none"}), atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=120, bbox_inches="tight")


def _draw_boxes(axes: Axes, scene: Scene, names: Vocabulary) -> None:
    for row, (left, top, right, bottom) in enumerate(scene.boxes):
        colour = colormaps["tab10"](row % 10)
        axes.add_patch(
            Rectangle((left, top), right - left + 1, bottom - top + 1, fill=False, ec=colour, lw=2)
        )
        centre = (left + right) / 2, (top + bottom) / 2
        axes.plot(*centre, "o", color=colour)
        label = {"fc": colour, "ec": "none", "pad": 2}
        axes.annotate(
            box_name(scene, names, row),
            centre,
            (12, -3),
            textcoords="offset points",
            c="white",
            bbox=label,
            parse_math=False,
        )


def _draw_edges(axes: Axes, scene: Scene, names: Vocabulary) -> None:
    words = defaultdict(list)
    for first, predicate, second in scene.triples.tolist():
        words[first, second].append(names.predicates[predicate])
    centres = (scene.boxes[:, :2] + scene.boxes[:, 2:]) / 2
    for (first, second), said in words.items():
        start, end = centres[first], centres[second]
        # Bent, so that the two directions of a pair do not cover each other.
        bend = f"arc3,rad={BEND}"
        axes.add_patch(
            FancyArrowPatch(start, end, connectionstyle=bend, arrowstyle="-|>", mutation_scale=16, fc="black")
        )
        x, y = (start + end) / 2 + (end - start)[::-1] * (-BEND / 2, BEND / 2)
        label = {"fc": "white", "ec": "none", "alpha": 0.85, "pad": 1}
        axes.text(
            x, y, "\n".join(said), ha="center", va="center", size=8, bbox=label, zorder=4, parse_math=False
        )


def draw_scene(scene: Scene, names: Vocabulary, path: Path, image: Path | None = None) -> None:
    figure = Figure(figsize=(9, 7))
    axes = figure.subplots()
    if image is None:
        axes.invert_yaxis()
    else:
        try:
            with Image.open(image) as picture:
                axes.imshow(picture.convert("RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(
                f"cannot read {image}: {error}\nExpected a picture, such as a JPEG or PNG"
            ) from None
    _draw_boxes(axes, scene, names)
    _draw_edges(axes, scene, names)
    axes.set_title(scene.name, parse_math=False, pad=18)
    axes.set_aspect("equal")
    axes.set_axis_off()
    save_figure(figure, path)
