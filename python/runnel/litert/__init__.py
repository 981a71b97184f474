"""LiteRT's Interpreter, on runnel.

from runnel.litert import Interpreter
"""

from ._interpreter import Delegate, Interpreter, OpResolverType, SignatureRunner, load_delegate

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]
