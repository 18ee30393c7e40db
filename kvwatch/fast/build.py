"""Whether the hot modules were compiled. `setup.py` compiles them with this one set to True."""

from typing import Final

COMPILED: Final[bool] = False
# The memory that a number in an object's field takes beyond the field itself. Compiled classes hold numbers in place.
NUMBER_BYTES: Final = 0 if COMPILED else 32
BUILD_NAME: Final = "compiled" if COMPILED else "python"
