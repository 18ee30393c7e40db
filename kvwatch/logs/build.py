"""Whether the hot modules were compiled."""

from types import FunctionType
from typing import Final

from kvwatch.logs import stamps

COMPILED: Final = not isinstance(vars(stamps)["parse_stamp"], FunctionType)
