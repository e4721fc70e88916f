"""Keeps bufferization from writing to the caller's arrays."""

from dataclasses import dataclass

from tensmith.compiler.dialects import bufferization, func
from tensmith.compiler.ir import Operation, Pass, TensorType


@dataclass(frozen=True)
class ProtectInputs(Pass, name="protect-inputs"):
    def run(self, module: Operation) -> None:
        for function in module.find(func.FunctionLike):
            if function.is_public:
                function.arg_attrs = tuple(
                    function.argument_attributes(n)
                    | ({bufferization.WRITABLE: False} if isinstance(type, TensorType) else {})
                    for n, type in enumerate(function.function_type.inputs)
                )
