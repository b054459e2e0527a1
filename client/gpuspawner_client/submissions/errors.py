"""Why a submission cannot be made."""


class CannotSubmit(Exception):
    """The message is fit to show: a fact, a semicolon, and advice."""
