"""Whether the hot modules were compiled. `setup.py` compiles them with this one set to True."""

from typing import Final

COMPILED: Final[bool] = False
