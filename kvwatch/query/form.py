"""The forms in which a command can print."""

from enum import Enum
from typing import Final

MAX_BINS: Final = 1000  # of a distribution


class Form(Enum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    RAW = "raw"
