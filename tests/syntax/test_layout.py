import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2] / "fol"


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for folder in ("syntax", "testing")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert names["KnowledgeBase"] == 1
    assert [name for name, count in names.items() if count > 1] == []
