"""What a command says beforehand about the requests that it will ask for."""

from enum import Enum, auto


class Scope(Enum):
    """The first pass does only what the scope needs. All but the first are *narrow*, and use the shelf."""

    EVERYTHING = auto()
    TOTALS = auto()  # what the access records say, of all requests or of some
    SOME_TRACES = auto()  # those of a time range, or with certain ids
    ONE_TRACE = auto()  # and its neighbours; only here, other lines are not checked for changed messages
