"""Makes a job's commands and shell scripts use its snapshot. It runs on Python 3.6, as its callers do."""

import os
import re
import shlex
import sys
from itertools import dropwhile

from _gpuspawner_snapshot import HERE, Snapshot, append, content, real, stat

STAND_INS = os.path.join(HERE, "stand-ins")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_EDITORS = ("sed", "yq", "perl")
_PYTHON = r"(?:.*/)?(?:i?python[\d.]*|torchrun|accelerate|deepspeed|pytest|papermill|.*\.py|.*\.ipynb)"
_BREAK = r"(&&|\|\||[;|\n])"
_NAME = r"""[^\s'"=;&|<>()]+"""
_OUTPUT_OPTION = r"-o|-*(?:[\w.-]+[-_.])?(?:out|output|outfile|save|dest|dump|write|result)s?(?:[-_][\w-]+)?"
_IF_MISSING = (
    rf"""-[ef]\s+["']?({_NAME})["']?[ \]]*\|\|.*""",
    rf"""!\s+-[ef]\s+["']?({_NAME})["']?[ \]]*(?:&&.*|;?\s*then\b(?s:.*?)\b(?:fi|else|elif)\b)""",
)
_SUBSTITUTION = r"\$\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*\)"
_WORD = rf"""(?:{_SUBSTITUTION}|"(?:{_SUBSTITUTION}|\$(?!\()|[^"$\n])*"|'[^'\n]*'|[^\s;&|<>()'"])+"""
_INCLUDES = r"(?:source|\.|sh(?: +-[abd-z]+)*)[ \t]+"
_COMMAND = rf"(?m)((?:^|[;&|({{])[ \t]*(?:(?:if|then|do|else|exec|time) +)*({_INCLUDES})?)({_WORD})"


def with_hook(python_path: "str | None") -> str:
    """A PYTHONPATH on which this folder's sitecustomize comes first."""
    return ":".join([HERE] + [x for x in (python_path.split(":") if python_path else ()) if x != HERE])


def _is_python(word: str) -> bool:
    return bool(re.fullmatch(_PYTHON, word))


def _words(text: str) -> "list[str]":
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return text.split()


def outputs(words: "list[str]") -> "list[str]":
    """The files that a command says it writes. Only Python's own writes can be seen as they happen."""
    pairs = list(zip(words, words[1:])) + [word.partition("=")[::2] for word in words]
    found = [value for option, value in pairs if value and re.fullmatch(_OUTPUT_OPTION, option)]
    found = [
        x for x in found if not re.search(r"conf|cfg|\.py$", x)
    ]  # it may follow a switch, such as --save
    program, *rest = list(dropwhile(("do", "then", "else").__contains__, words)) or [""]
    if program in ("cp", "mv", "ln", "rsync"):
        found += rest[-1:] + [os.path.join(rest[-1], os.path.basename(x)) for x in rest[:-1]]
    elif program in ("tee", "rm") or (program in _EDITORS and any(re.match("-[-pE]?i", x) for x in rest)):
        found += rest
    return [os.path.expanduser(name) for name in found]


class Commands:
    """Adapts the commands that are run in the folder `cwd`."""

    def __init__(self, snapshot: Snapshot, cwd: str) -> None:
        self._snapshot, self._cwd = snapshot, cwd
        self._including: set[str] = set()  # so that scripts which include one another are adapted once

    def _copy_of(self, name: str, if_changed: bool = False) -> "str | None":
        return self._snapshot.copy_of(os.path.join(self._cwd, os.path.expanduser(name)), if_changed)

    def _note(self, names: "list[str]") -> None:
        for name in names:
            self._snapshot.note_write(os.path.join(self._cwd, name))

    def adapted(self, words: "list[str]", is_the_jobs: bool = False) -> "list[str]":
        """A shell gets its script as text, so that $0 still leads to the working folder."""
        self._note(outputs(words))
        copy = self._copy_of(words[0]) if "/" in words[0] else None
        if copy and content(copy).startswith(b"#!"):
            words = os.fsdecode(content(copy).splitlines()[0][2:]).split(None, 1) + words
        words = [
            "PYTHONPATH=" + with_hook(x.partition("=")[2]) if x.startswith("PYTHONPATH=") else x
            for x in words
        ]
        for index, word in enumerate(words):
            if _is_python(word):
                return words
            if os.path.basename(word) in _SHELLS:
                return words[: index + 1] + self._for_shell(words[index + 1 :], is_the_jobs)
        if is_the_jobs and words[0] == "make":
            return ["make", *self._for_make(words[1:])]
        if not is_the_jobs or self._is_python_program(words[0]):
            return words
        return words[:1] + [self._with_stand_ins(word) for word in words[1:]]

    def _is_python_program(self, program: str) -> bool:
        for folder in [self._cwd] if "/" in program else os.get_exec_path():
            if os.path.isfile(os.path.join(folder, program)) and os.access(
                os.path.join(folder, program), os.R_OK
            ):
                with open(os.path.join(folder, program), "rb") as file:
                    start = file.read(256)
                return start.startswith(b"#!") and b"python" in start
        return False

    def _for_make(self, words: "list[str]") -> "list[str]":
        copy = self._copy_of("Makefile")
        if copy is None or any(re.match(r"-[a-z]*[fC]|--(file|makefile|directory)", x) for x in words):
            return [self._with_stand_ins(word) for word in words]
        text = re.sub(rb"\bPYTHONPATH(=|[ :]+= *)", lambda x: x[0] + os.fsencode(HERE) + b":", content(copy))
        if text == content(copy) and not self._copy_of("Makefile", if_changed=True):
            return words
        _put_stand_in(os.path.join(self._cwd, "Makefile"), text)
        return ["-f", _stand_in_name("Makefile"), *words]

    def _for_shell(self, words: "list[str]", is_the_jobs: bool) -> "list[str]":
        index = 0
        while index < len(words) and words[index].startswith(("-", "+")):
            index += 2 if re.fullmatch(r"[-+][a-z]*[oO]", words[index]) else 1
        options, rest = words[:index], words[index:]
        if not rest:
            return words
        if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
            return [*options, self.text(rest[0], is_the_jobs), *rest[1:]]
        script = self.script(rest[0])
        return words if script is None else [x for x in options if x != "--"] + ["-c", script] + rest

    def script(self, name: str) -> "str | None":
        """The text to run with `-c`, where BASH_SOURCE would be empty."""
        copy = self._copy_of(name)
        if copy is None:
            return None
        text = re.sub(r"\$\{BASH_SOURCE(\[0\])?(?![\w\[])", "${0", os.fsdecode(content(copy)))
        return self.text(re.sub(r"\$BASH_SOURCE\b", "$0", text))

    def text(self, text: str, is_the_jobs: bool = False) -> str:
        self._note_writes(text)
        if is_the_jobs and not re.search(r"\b(cd|pushd)\s|\\\n", text):
            parts = re.split(_BREAK, text)
            text = "".join(x if self._needs_no_stand_ins(x) else self._with_stand_ins(x) for x in parts)
        text = re.sub(_COMMAND, lambda x: x[1] + self._script_in(x[3], is_included=bool(x[2])), text)
        return re.sub(r"(?<![^\s;&|(])(?<!\w\()PYTHONPATH=", lambda found: found.group() + HERE + ":", text)

    def _note_writes(self, text: str) -> None:
        """Not those in a comment or a message, nor those that make a missing file which the snapshot has."""
        text = re.sub(r"(?<!\S)#.*", "", text.replace("\\\n", " "))
        for pattern in _IF_MISSING:
            text = re.sub(
                pattern, lambda x: "" if os.path.basename(x[1]) in self._snapshot.names else x[0], text
            )
        text = re.sub(r"""\b(echo|printf)(\s+(-\w+|"[^"]*"|'[^']*'))+""", "echo", text)
        for part in re.split(_BREAK, text):
            redirected = re.findall(rf""">\s*["']?({_NAME})""", part)
            self._note(outputs(_words(part)) + [os.path.expanduser(name) for name in redirected])

    def _needs_no_stand_ins(self, part: str) -> bool:
        words = _words(part) or ["echo"]
        if (
            "=" in words[0]
            or words[0] in ("echo", "export", "for", "source", ".", *_SHELLS)
            or "/" in words[0]
        ):
            return True
        return any(map(_is_python, words)) or self._is_python_program(words[0])

    def _script_in(self, word: str, is_included: bool) -> str:
        """The folder in `source "$DIR/env.sh"` is not known yet, so the shell looks for a stand-in there."""
        name = re.sub(r"""["']""", "", word).rpartition("/")[2]
        if name not in self._snapshot.names or not re.fullmatch(r"[\w.-]+", name):
            return word
        paths = [path for path in self._snapshot.keys if os.path.basename(path) == name]
        if not is_included:  # bash and Python fetch their scripts themselves
            paths = [x for x in paths if "/" in word and "=" not in word and self._is_for_sh(x)]
        if not any([self._stand_in_for_script(path) for path in paths]):  # noqa: C419
            return word
        stand_in = f"${{f%{name}}}{_stand_in_name(name)}"
        return f'"$(f={word}; [ ! -e "{stand_in}" ] || f={stand_in}; printf %s "$f")"'

    def _is_for_sh(self, name: str) -> bool:
        copy = self._copy_of(name)
        return bool(copy and re.match(rb"#!.*\b(da|z|k)?sh\b", content(copy)))

    def _stand_in_for_script(self, path: str) -> bool:
        """One that has not changed needs it too, if it sets PYTHONPATH or includes one that has."""
        copy = self._copy_of(path)
        if copy is None or not os.path.isdir(os.path.dirname(path)):
            return False
        if path in self._including:
            return True
        self._including.add(path)
        adapted = os.fsencode(self.text(os.fsdecode(content(copy))))
        is_needed = adapted != content(copy) and os.access(os.path.dirname(path), os.W_OK)
        if is_needed or self._snapshot.has_changed(path):
            _put_stand_in(path, adapted)
            return True
        self._including.remove(path)
        return False

    def _with_stand_ins(self, text: str) -> str:
        """For a program that is not Python: a changed file's name gives way to that of its submitted copy."""

        def replace(name: str) -> str:
            live, copy = os.path.join(self._cwd, os.path.expanduser(name)), self._copy_of(name, True)
            if self._copy_of(name) and name.endswith(".sh"):
                return _stand_in_name(name) if self._stand_in_for_script(real(live)) else name
            if copy is None:
                return name
            _put_stand_in(live, content(copy), copy)
            return _stand_in_name(name)

        return replace(text) if self._copy_of(text) else re.sub(_NAME, lambda x: replace(x.group()), text)


def _stand_in_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{os.path.basename(HERE)}-{os.path.basename(path)}")


def _put_stand_in(live: str, text: bytes, copy: str = "") -> None:
    """With `copy`, it replaces the live file in the end if the program has written to it."""
    path = _stand_in_name(live)
    if not os.path.exists(path):
        mode = stat(live).st_mode & 0o777 if os.path.lexists(live) else 0o700  # it may hold secrets
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            append(STAND_INS, path, live, copy)
            file.write(text)


def for_bash(snapshot: Snapshot, earlier: "str | None") -> str:
    """For BASH_ENV, which every bash reads before its script, however it was started.

    Its trap puts this folder back on PYTHONPATH, which a profile or an environment's activation may replace.
    """
    names = [x for x in snapshot.names if x.endswith((".sh", ".bash", ".slurm", ".sbatch")) or "." not in x]
    program = (
        "import sys; sys.path.insert(0, sys.argv[1]); import _gpuspawner_commands as c; c.print_script()"
    )
    here = shlex.quote(HERE)
    restore = f'export PYTHONPATH={here}"${{PYTHONPATH:+:$PYTHONPATH}}"'
    return """
if [ -z "${{BASH_EXECUTION_STRING+x}}" ]; then
    case ${{0##*/}} in {names})
        __text=$({ask} "$0") || exit 125
        [ -z "$__text" ] || exec "$BASH" -o ${{SHELLOPTS//:/ -o }} -c "$__text" "$0" "$@"
    esac
fi
set -T
trap {keep_hook} DEBUG
{earlier}
""".format(
        names="|".join(map(shlex.quote, ["", *names])),
        ask=" ".join(map(shlex.quote, [snapshot.python, "-IS", "-c", program, HERE])),
        keep_hook=shlex.quote(f"case ${{PYTHONPATH-}} in {here}*) ;; *) {restore};; esac 2>/dev/null"),
        earlier="[ ! -r {0} ] || . {0}".format(shlex.quote(earlier)) if earlier else "",
    )


def print_script() -> None:
    sys.stdout.buffer.write(os.fsencode(Commands(Snapshot(), os.getcwd()).script(sys.argv[2]) or ""))
