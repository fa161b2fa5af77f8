"""What the targets for text share."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import typer
from saved_text import FORMS

from anygfx import Error

_ODD_WORDS = (
    *(
        "0",
        "1",
        "2",
        "3",
        "7",
        "-1",
        "010",
        "1e999",
        "nan",
        "0.5",
        "65536",
        "2147483647",
        "9" * 19,
        "9" * 5000,
    ),
    *("", "null", "true", "[]", "{}", "[[1]]", "{a: b}", "*usual", "&usual", "!!int", "<<", "\\\n", "\u0663"),
)


def in_some_forms(*texts):
    forms = (str, FORMS["markdown of compose"], FORMS["json-file of a terminal"], FORMS["markdown quoted"])
    return [form(text).encode() for form in forms for text in texts] + [texts[0].encode("utf-16")]


def with_odd_word(data, chance):
    """Changed bytes seldom make another number or another known word, and patterns give no coverage."""
    text = data.decode(errors="replace")
    words = list(re.finditer(chance.choice((r"\d+", r"\b\d+\b", r"[\w.-]+", r"\[[^\[\]]*\]", r".+\n")), text))
    if not words or chance.random() < 0.03:
        return chance.choice(list(FORMS.values()))(text).encode()
    old, new = chance.choice(words), chance.choice((chance.choice(_ODD_WORDS), chance.choice(words)[0]))
    return (text[: old.start()] + new + text[old.end() :]).encode()


@contextlib.contextmanager
def saved_as(name, data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        yield path


@contextlib.contextmanager
def one_use():
    """Its refusal doesn't keep the input from the next."""
    with contextlib.suppress(Error, typer.Exit), contextlib.redirect_stdout(io.StringIO()):
        yield
