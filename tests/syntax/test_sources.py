import os
import stat

import pytest

import fol
from fol.errors import OptionError
from fol.files import atomic_write
from fol.syntax import read


def write(folder, **texts):
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.fol").write_text(text, encoding="utf-8")
    return folder / f"{next(iter(texts))}.fol"


def test_includes_are_relative_read_once_and_written_in(tmp_path):
    main = write(tmp_path, main='A\ninclude "sub/one.fol"\ninclude "two.fol"\nD', two="C")
    write(tmp_path / "sub", one='B\ninclude "../two.fol"')
    knowledge = fol.load(main)
    assert str(knowledge) == "A\nB\nC\nD\n"
    assert [axiom.name for axiom in knowledge.axioms] == ["#1", "#2", "#3", "#4"]


def test_text_includes_from_the_working_directory(tmp_path, monkeypatch):
    write(tmp_path, other="A")
    monkeypatch.chdir(tmp_path)
    assert str(fol.parse('include "other.fol"')) == "A\n"


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ('include "main.fol"', r"includes itself(.|\n)*main.fol includes .*other.fol includes .*main.fol"),
        ('include "mian.fol"', r"no such file(.|\n)*did you mean `main.fol`"),
        ('include "."', "not a regular file"),
        ('include "a\0b"', "cannot include"),
        (f'include "{"n" * 5000}"', "cannot include"),
        ("\nA &&", r"other.fol:2:3"),
    ],
    ids=["cycle", "missing", "folder", "null", "long", "syntax"],
)
def test_a_wrong_include(tmp_path, other, expected):
    with pytest.raises(fol.SourceError, match=expected):
        fol.load(write(tmp_path, main='include "other.fol"', other=other))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_endings_and_byte_order_marks(tmp_path, ending, encoding):
    path = tmp_path / "a.fol"
    path.write_bytes(f"é # one{ending}B".encode(encoding))
    knowledge = fol.load(path)
    assert str(knowledge) == "é\nB\n"
    assert knowledge.axioms[1].statement.span.line == 2


@pytest.mark.parametrize(("encoding", "place"), [("cp1252", "2:4"), ("utf-16", "1:1")])
def test_a_file_that_is_not_utf8(tmp_path, encoding, place):
    path = tmp_path / "a.fol"
    path.write_bytes("A\r\ncafé".encode(encoding))
    with pytest.raises(fol.SourceError, match=f"not UTF-8.*\n.*a.fol:{place}"):
        fol.load(path)


def test_sets_from_python_stay_names():
    names = ["Dog", "traffic light", "in", "a`}, b", "# x", "ﬁ"]
    sets = {"Objects": names, "IsA": [("Dog", "in"), ["in", "ﬁ"]]}
    knowledge = fol.parse("family Class(_) = Objects\nfor (a, b) in IsA: a(c) -> b(c)", sets)
    for same in (knowledge, fol.parse(str(knowledge))):
        assert same.symbols["Class"].members == tuple(names)
        assert [axiom.name for axiom in same.axioms] == ["#1[Dog,in]", "#1[in,ﬁ]"]


def test_the_order_of_sets_does_not_change_the_text():
    assert str(fol.parse("", {"A": ["a"], "B": []})) == str(fol.parse("", {"B": [], "A": ["a"]}))


@pytest.mark.parametrize(
    "sets",
    [
        ["a"],
        {"S": "ab"},
        {"S": {"a", "b"}},
        {"S": [1]},
        {"S": [""]},
        {"S": ["a\nb"]},
        {"S": [()]},
        {1: []},
        {"S": None},
    ],
)
def test_sets_of_the_wrong_form(sets):
    with pytest.raises(OptionError, match="sets"):
        fol.parse("", sets)


def test_a_set_from_python_cannot_repeat_a_name_or_a_declaration():
    with pytest.raises(fol.SourceError, match=r"listed twice\n.*<sets>"):
        fol.parse("", {"S": ["a", "a"]})
    with pytest.raises(fol.SourceError, match="declared twice"):
        fol.parse("set S = {a}", {"S": ["b"]})


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = write(tmp_path, a="old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_a_write_keeps_permissions_and_links(tmp_path):
    ordinary, target = write(tmp_path, ordinary=""), write(tmp_path, target="old")
    target.chmod(0o640)
    link, new = tmp_path / "link", tmp_path / "new"
    link.symlink_to(target)
    for path in (link, new):
        with atomic_write(path) as file:
            file.write(b"new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert new.stat().st_mode == ordinary.stat().st_mode


def test_read_takes_a_source_in_any_form(tmp_path):
    text, sets = "for P in S: P", {"S": ["A", "B"]}
    knowledge = fol.parse(text, sets)
    assert str(read(text, sets)) == str(read(write(tmp_path, a=text), sets)) == str(knowledge)
    assert read(knowledge) is knowledge
    with pytest.raises(OptionError, match=r"already checked.*fol\.parse"):
        read(knowledge, sets)
    with pytest.raises(TypeError, match="got bytes"):
        read(b"A")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["forall x: P(x)\r\nA\r\nB", "# rules\nA\nB\n", "∀x P(x)", "A"])
def test_wide_characters_with_no_byte_order_mark(tmp_path, encoding, text):
    path = tmp_path / "a.fol"
    path.write_bytes(text.encode(encoding))
    with pytest.raises(fol.SourceError, match=r"not UTF-8.*UTF-16") as caught:
        fol.load(path)
    assert [found.help for found in caught.value.diagnostics] == ["save it with the encoding UTF-8"]


def test_a_zero_in_a_comment_or_a_quoted_name_is_text():
    assert list(fol.parse("`a\0b` # \0").symbols) == ["a\0b"]
