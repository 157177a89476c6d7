"""`python -m benchmarks.hierarchies`: a network bound to a class tree, beside a plain one."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy
import torch
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from torch import Tensor, nn

import fol
from benchmarks import report
from benchmarks.clauses import DATA
from benchmarks.figures import markdown

SOURCE = "family Class(Row) = Classes\nis_a: for (child, parent) in IsA: forall x: child(x) -> parent(x)"
Loss = Callable[[Tensor, Tensor], Tensor]


class Task(NamedTuple):
    files: Sequence[str]  # for training, perhaps for validation, and for the test
    published: float  # C-HMCNN's average precision
    # Chosen on the validation rows.
    epochs: int
    dropout: float
    noise: float
    networks: int = 3
    width: int = 512
    rate: float = 2e-3
    by_rank: bool = True  # features are scaled to normal quantiles, and not just standardised


TASKS = {
    "cellcycle_FUN": Task(
        [f"cellcycle_FUN.{part}" for part in ("train", "valid", "test")], 0.255, 90, 0.6, 0.6
    ),
    "eisen_FUN": Task([f"eisen_FUN.{part}" for part in ("train", "valid", "test")], 0.306, 80, 0.6, 0.6, 5),
    "ImCLEF07A": Task(["ImCLEF07A_Train", "ImCLEF07A_Test"], 0.956, 40, 0.3, 0.4, rate=4e-3, by_rank=False),
}


class Rows(NamedTuple):
    features: Tensor
    labels: Tensor


def lineage(path: str) -> list[str]:
    return [path[:at] for at, mark in enumerate(f"{path}/") if mark == "/"]


def read_arff(path: Path) -> tuple[list[str], Rows]:
    head, _, body = path.read_text(encoding="utf-8").partition("@DATA")
    classes = sorted({each for leaf in head.split()[-1].split(",") for each in lineage(leaf)})
    lines = [line.replace("?", "nan").split(",") for line in body.split()]
    labels = [{each for leaf in line[-1].split("@") for each in lineage(leaf)} for line in lines]
    features = torch.tensor([list(map(float, line[:-1])) for line in lines])
    return classes, Rows(features, torch.tensor([[each in own for each in classes] for own in labels]))


def splits(task: Task, validates: bool) -> tuple[list[str], Rows, Rows]:
    """With `validates` the test file is not read. Without a validation file, a tenth of the rows serves."""
    read = [
        read_arff(DATA / "hierarchies" / f"{name}.arff") for name in task.files[: -1 if validates else None]
    ]
    classes, parts = read[0][0], [rows for _, rows in read]
    if len(parts) == 1:
        order = torch.randperm(len(parts[0].labels), generator=torch.Generator().manual_seed(0))
        parts = [
            Rows(*(each[own] for each in parts[0])) for own in order.tensor_split([len(order) * 9 // 10])
        ]
    train = Rows(*map(torch.cat, zip(*parts[:-1], strict=True)))
    scaler = (
        QuantileTransformer(n_quantiles=200, output_distribution="normal")
        if task.by_rank
        else StandardScaler()
    )
    scaler.fit(train.features.numpy())

    def scaled(rows: Rows) -> Rows:
        values = numpy.nan_to_num(scaler.transform(rows.features.numpy())).clip(-3, 3)
        return rows._replace(features=torch.tensor(values).float())

    return classes, scaled(train), scaled(parts[-1])


def trained(task: Task, rows: Rows, loss: Loss) -> Callable[[Tensor], Tensor]:
    """The mean logits of a few networks, which start from the best constant ones."""
    (count, features), classes = rows.features.shape, rows.labels.shape[1]
    start = nn.Parameter(torch.zeros(classes))
    optimizer = torch.optim.Adam([start], 0.2)
    for _ in range(60):
        optimizer.zero_grad()
        batch = torch.randint(count, (256,))
        loss(start.expand(256, -1), rows.labels[batch]).backward()
        optimizer.step()
    networks, steps = [], task.epochs * count // 128
    for _ in range(task.networks):
        network = fol.nn.MLP(features, classes, hidden=[task.width] * 2, dropout=task.dropout, logits=True)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, task.rate, total_steps=steps)
        for batch in torch.cat([torch.randperm(count) for _ in range(task.epochs)]).split(128)[:steps]:
            optimizer.zero_grad()
            noisy = rows.features[batch] + task.noise * torch.randn(len(batch), features)
            loss(network(noisy) + start.detach(), rows.labels[batch]).backward()
            optimizer.step()
            schedule.step()
        networks.append(network.eval())
    return lambda features: (
        torch.stack([network(features) for network in networks]).mean(0) + start
    ).detach()


def measure(task: Task, validates: bool, has_rules: bool, seed: int) -> tuple[float, float, float, float]:
    """Average precision, the shares of rows that are all right and that break a rule, and seconds."""
    classes, train, held_out = splits(task, validates)
    is_a = [(each, lineage(each)[-2]) for each in classes if "/" in each]
    rules = fol.Constraint(SOURCE, sets={"Classes": classes, "IsA": is_a})

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        if has_rules:
            return -rules(Class=fol.logits(logits)).log_prob(Class=labels).mean()
        return nn.functional.binary_cross_entropy_with_logits(logits, labels.float()) * len(classes)

    torch.manual_seed(seed)
    start = time.process_time()
    logits = trained(task, train, loss)(held_out.features)
    seconds, worlds = time.process_time() - start, rules(Class=fol.logits(logits))
    scores, predicted = (
        (worlds.marginals["Class"], worlds.mode["Class"]) if has_rules else (logits, logits > 0)
    )
    return (
        float(average_precision_score(held_out.labels, scores, average="micro")),
        (predicted == held_out.labels).all(1).double().mean().item(),
        1 - rules.holds(Class=predicted).double().mean().item(),
        seconds,
    )


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.hierarchies", description=__doc__)
    parser.add_argument("--validate", action="store_true", help="measure on validation rows, for tuning")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the figures in docs/performance.md")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    table = [
        [
            "Data",
            "Loss",
            "Average precision",
            "C-HMCNN",
            "Rows all right",
            "Rows that break a rule",
            "Seconds on one core",
        ]
    ]
    for name, task in TASKS.items():
        for has_rules, title in ((False, "cross-entropy"), (True, "`log_prob`")):
            runs = [measure(task, arguments.validate, has_rules, seed) for seed in range(arguments.seeds)]
            precision, right, broken, seconds = map(mean, zip(*runs, strict=True))
            figures = (
                f"{precision:.4f}",
                str(task.published),
                f"{right:.1%}",
                f"{broken:.1%}",
                f"{seconds:.0f}",
            )
            table.append([name, title, *figures])
            print(*table[-1], flush=True)
    if arguments.write and not arguments.validate:
        report.write_section("hierarchies", markdown(table))


if __name__ == "__main__":
    main()
