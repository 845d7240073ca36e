"""The papers' algorithms as written: the references for tests and timings.

These modules share no logic with the rest of the package. They take only weights from a model.
"""

from gramstyle.literal import chiu, gatys, kim
from gramstyle.literal.chiu import gradient, iterate

__all__ = ["chiu", "gatys", "gradient", "iterate", "kim"]
