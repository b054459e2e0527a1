"""Turn a command that was typed as one text into words, which start a shell if the text needs one."""

import re
import shlex
from collections.abc import Iterable

from gpuspawner_client.protocol import SHELL

_SINGLE, _DOUBLE = r"'[^']*'", r'"(?:\\.|[^"\\])*"'
_PIECE = re.compile(rf"\\.|{_SINGLE}|{_DOUBLE}|.", re.DOTALL)
_SYNTAX = frozenset("~<>&|;$*?[`#\n")
_SHELL_START = re.compile(r"[A-Za-z_]\w*=|(?:cd|source|\.|export|time|exec)\s")
_TAKES_NOTEBOOKS = re.compile(
    r"(?:\S*/)?(?:i?python[\d.]*|jupyter\S*|jupytext|papermill|pytest|quarto|uv|conda|env|\S+\.(?:sh|py))\s"
)


def words_of(text: str, keys: Iterable[str] = ()) -> list[str]:
    """`keys` are those of a sweep. Raises ValueError for a quote that is left open."""
    text = text.replace("\r\n", "\n").strip()
    if _is_notebook_name(text):
        return [text]
    words = shlex.split(text, comments="\n" in text or " #" in text)
    if not (_SHELL_START.match(text) or any(map(_is_syntax, _PIECE.findall(text)))):
        return words
    if words and words[0].lower().endswith(".ipynb"):
        return words  # which no shell could run
    if re.search(r"[^\\&]&$", text):
        text += " wait $!"  # or the job would end at once, and take the command with it
    used = [key for key in keys if f"{{{key}}}" in text]
    return [*SHELL, _with_parameters(text, used), *["bash"] * bool(used), *(f"{{{key}}}" for key in used)]


def _is_notebook_name(text: str) -> bool:
    """Such as `Bob's run (2).ipynb`, as against a program that is given a notebook."""
    return (
        text.lower().find(".ipynb") == len(text) - len(".ipynb") > 0
        and not re.search(r"""^'|["\\<>|;$\n]|&&|\s--?\w""", text)
        and not _TAKES_NOTEBOOKS.match(text)
    )


def _is_syntax(piece: str) -> bool:
    return piece in _SYNTAX or (piece[0] == '"' and ("$" in piece or "`" in piece))


def _with_parameters(text: str, keys: list[str]) -> str:
    """With each {key} as a positional parameter, so that the shell never reads a value as syntax."""
    if not keys:
        return text
    numbers = {f"{{{key}}}": number for number, key in enumerate(keys, 1)}
    opened = [""]

    def replace(found: re.Match[str]) -> str:
        piece, inside = found[0], opened[-1]
        if found[1]:
            parameter = f"${{{numbers[found[1]]}}}"
            if inside == "'":
                return f"{piece.removesuffix(found[1])}'\"{parameter}\"'"
            return parameter if inside in ('"', "$((") else f'"{parameter}"'
        if inside == "'":
            if piece.endswith("'"):
                opened.pop()
        elif piece == inside in ('"', "`") or (piece == ")" and inside.endswith("(")):
            opened.pop()
        elif piece == "$((":
            opened.extend([piece, piece])
        elif piece in ('"', "`", "$(") or (piece in ("'", "(") and inside != '"'):
            opened.append(inside if inside == "$((" and piece == "(" else piece)
        return piece

    return re.sub(rf"""[$\\]?({"|".join(map(re.escape, numbers))})|\\.|\$\(\(?|['"`()]""", replace, text)
