"""Reads from a C++ source which global names it declares for itself. Macros are not expanded."""

import re

_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_USED_NAMESPACE = re.compile(r"\busing\s+namespace\s+(\w+)")

_NUMBER_TYPE = r"(?:float|double|(?:un)?signed|int|long|short|char|u?int\d+_t|size_t|[iuf]\d+)\b\s*"
_FUNCTION_OF_A_NUMBER = re.compile(rf"(\w+)\s*\(\s*(?:const\s+)?(?:{_NUMBER_TYPE})+&?\s*\w*\s*[,)]")
_ARGUMENT_LIST = re.compile(r"(?:\b\w+\s*)?\([^()]*\)|<[^<>;{]*>")
_INITIALIZER_OR_RESULT = re.compile(r"=[^;,]*|->\s*\w+")
_DECLARATOR = re.compile(r"(\w+)\s*(?:[;,\[{}]|:(?!:))")


def code_of(source: str) -> str:
    """The source with its continued lines joined, and without its comments and strings."""
    return _COMMENT_OR_LITERAL.sub(" ", re.sub(r"\\\r?\n", "", source))


def own_names(code: str) -> set[str]:
    """Types, variables, and functions of plain numbers. An overload for another type doesn't count."""
    text = _file_scope(_DIRECTIVE.sub("", code))
    functions = _FUNCTION_OF_A_NUMBER.findall(text)
    while (shorter := _ARGUMENT_LIST.sub(" ", text)) != text:
        text = shorter
    return {*functions, *_DECLARATOR.findall(_INITIALIZER_OR_RESULT.sub("", text))}


def _file_scope(code: str) -> str:
    """Empties the braces whose names can't be seen from outside, such as those of functions and classes."""
    used = "|".join(["", "std", *_USED_NAMESPACE.findall(code)])
    see_through = re.compile(
        rf"\b(?:extern|namespace\s*(?:{used})|enum(?!\s+(?:class|struct))\b[\w\s:]*)\s*$"
    )
    kept, hidden_depth = [""], 0
    for piece in re.split(r"([{}])", code):
        if not hidden_depth or (piece == "}" and hidden_depth == 1):
            kept.append(piece)
        if piece == "{" and (hidden_depth or not see_through.search(kept[-2])):
            hidden_depth += 1
        elif piece == "}" and hidden_depth:
            hidden_depth -= 1
    return "".join(kept)
