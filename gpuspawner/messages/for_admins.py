"""Advice as it reads to an administrator, who has nobody to pass the trouble on to."""

import re

# In order. The first has the advice go on with what the administrator was to be asked.
_ADVICE = {
    r"ask your administrator to ": "",
    r"ask your administrator for (more( room)?|access( to one)?)": "change the policy",
    r"ask your administrator for its log": "read its log",
    r"ask your administrator for ": "arrange for ",
    r"(tell your administrator|ask your administrator( about it|(?=\.)))": (
        "see Problems on the GPU page and run `gpuspawner doctor`"
    ),
}


def for_admin(text: str) -> str:
    for pattern, instead in _ADVICE.items():
        text = re.sub(pattern, instead, text)
    return text
