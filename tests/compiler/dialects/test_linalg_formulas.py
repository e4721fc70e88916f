"""Each named op computes what the generic that upstream makes of it does."""

import numpy as np
from support.mlir import iree_opt, parse

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.dialects.linalg import GenericOp
from tensmith.compiler.dialects.linalg_formulas import ElementwiseOp, IndexedOp, WindowedOp
from tensmith.compiler.ir import Operation, types


def function(name, op, shapes, inputs, output):
    elements = [inputs] * (len(shapes) - 1) + [output]
    stated = [
        "i32" if shape is None else f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"
        for shape, element in zip(shapes, elements, strict=True)
    ]
    names = [f"%a{n}" for n in range(len(stated))]
    arguments = ", ".join(map(": ".join, zip(names, stated, strict=True)))
    return f"""
        func.func @{name}({arguments}) -> {stated[-1]} {{
          %r = {op} ins({", ".join(names[:-1])} : {", ".join(stated[:-1])})
                    outs({names[-1]} : {stated[-1]}) -> {stated[-1]}
          return %r : {stated[-1]}
        }}"""


def indexed(kind):
    operands = kind.subscripts.replace("->", ",").split(",")
    windows = [letter for letter in operands[-1] if letter.isupper()]
    op = kind.name
    if issubclass(kind, WindowedOp) and op.count("_") > 1:
        strides, dilations = (
            f"dense<{s[: len(windows)]}> : tensor<{len(windows)}xi64>"
            for s in ([2, 1, 3], [1, 3, 2])
        )
        op += f" {{strides = {strides}, dilations = {dilations}}}"
    shapes = [[2] * len(axes) for axes in operands]
    shapes[0] = [8 if letter in windows else 2 for letter in operands[0]]
    if len(shapes) == 5:
        shapes[2:4] = None, None
    return function(kind.name.removeprefix("linalg."), op, shapes, "i8", "i32")


def pointwise(kind):
    count = 3 if kind.split("_")[0] in ("add", "sub", "mul", "div", "max", "min", "powf") else 2
    element = "i32" if "unsigned" in kind else "f32"
    return function(kind, f"linalg.elementwise <{kind}>", [[16]] * count, element, element)


def all_functions():
    mlir.parse("")
    kinds = [kind for kind in Operation.registry.values() if issubclass(kind, IndexedOp)]
    texts = [indexed(kind) for kind in kinds if kind.subscripts]
    cases = ElementwiseOp.property_fields["kind"].cases
    return texts + [pointwise(case) for case in cases if case != "select"]


def test_named_ops_agree_with_upstream():
    text = "\n".join(all_functions())
    ours, theirs = parse(text), parse(iree_opt(text, "--linalg-generalize-named-ops"))
    assert len(theirs.find(GenericOp)) == len(ours.body.ops) > 80
    rng = np.random.default_rng(0)
    for op in ours.body:
        arguments = [
            (
                rng.uniform(0.1, 1, shape)
                if dtype.kind == "f"
                else rng.integers(-99, 99, shape) | 1
            ).astype(dtype)
            for type in op.function_type.inputs
            for shape, dtype in [
                (getattr(type, "shape", ()), types.dtype_of(types.element_of(type)))
            ]
        ]
        found, expected = (
            interpreter.run(module, op.sym_name, arguments) for module in (ours, theirs)
        )
        np.testing.assert_array_equal(found, expected, op.sym_name)
