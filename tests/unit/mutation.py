"""Damage a valid input a little. That reaches much further into a reader than noise does."""

import json

from hypothesis import strategies as st

ODD_TEXTS = [
    *("", " ", "0", "-1", "1.5", "1/0", "1e999999999", "1e-999999999", "9e999999Ki", "NaN", "inf", "٣", "²"),
    *(
        "9" * 19,
        "9" * 5000,
        "x" * 300,
        "\0",
        "\n",
        "\x1b[2J",
        "\ud800",
        "{",
        "{0}",
        "%s",
        "[/]",
        "<b>",
        "../",
    ),
    *("0001-01-01T00:00+23:59", "9999-12-31", "2026-02-30", "nvidia.com/gpu", "nvidia.com/mig-0c.1g.0gb"),
]
ODD_NUMBERS = [0, -1, 1, 0.5, 2**31, 10**19, 10**400, 1e308, 1e-320, float("inf"), float("nan")]
ODD_VALUES = [None, True, False, [], {}, [None], [[]], [{}], {"": None}, *ODD_NUMBERS, *ODD_TEXTS]
SYNTAX = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"'\\#%&*,-:=?[]{}|\xff"),
    *b"&a *a <<: <<:*a --- ... !!int !!bool !!float !!timestamp !!binary !!set !!python/name:id !x".split(),
    *b"!%ed%a0%80 \\ud800 \\U00110000 \xef\xbb\xbf \xe2\x80\xa8 0x_ 1:2:3 2026-13-01 .nan".split(),
    b"0x" + b"f" * 5000,
]


def _places(value):
    """Each value inside, as its container and its key."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _copy(value):
    return json.loads(json.dumps(value))


@st.composite
def mutated(draw, seeds):
    """One of `seeds`, with up to three of its values replaced, removed, repeated or renamed."""
    result = _copy(seeds[draw(st.integers(0, len(seeds) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(result))):
            break
        anywhere = st.sampled_from(range(len(places))).map(places.__getitem__)
        parent, key = draw(anywhere)
        match draw(st.sampled_from(["odd", "odd", "text", "other", "remove", "key"])):
            case "odd":
                parent[key] = _copy(draw(st.sampled_from(ODD_VALUES)))
            case "text":
                parent[key] = draw(st.sampled_from(["", str(parent[key])])) + draw(st.sampled_from(ODD_TEXTS))
            case "other":
                there, name = draw(anywhere)
                parent[key] = _copy(there[name])
            case "remove":
                del parent[key]
            case "key" if isinstance(parent, dict):
                parent[draw(st.sampled_from([*ODD_TEXTS, str(draw(anywhere)[1])]))] = parent.pop(key)
            case "key":
                parent.append(_copy(parent[key]))
    return result


@st.composite
def garbled(draw, seeds):
    """One of `seeds`, which are bytes, with up to three pieces cut out or put in."""
    data = seeds[draw(st.integers(0, len(seeds) - 1))]
    for _ in range(draw(st.integers(1, 3))):
        at, cut = draw(st.sampled_from(range(len(data) + 1))), draw(st.sampled_from([0, 0, 1, 5, 40, 10**6]))
        piece = draw(st.sampled_from([b"", *SYNTAX]))
        data = data[:at] + draw(st.sampled_from([piece, b" " + piece + b" "])) + data[at + cut :]
    return data
