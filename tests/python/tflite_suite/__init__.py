"""Builds TFLite models, and compares runnel's results for them with LiteRT's.

Importing the package registers a generator of random cases for each builtin operator.
"""

from . import elementwise, layers, movement, recurrent, stablehlo  # noqa: F401
