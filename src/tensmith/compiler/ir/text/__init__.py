"""MLIR's textual form: reading it, writing it, and the ops' custom syntax."""

from tensmith.compiler.ir.text.parser import Parser
from tensmith.compiler.ir.text.printer import Printer
from tensmith.compiler.ir.text.syntax import Parts

__all__ = ["Parser", "Parts", "Printer"]
