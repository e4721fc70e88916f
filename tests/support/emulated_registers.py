"""A CPU's matrix registers in plain vector code, so that their schedule runs on any machine."""

from contextlib import contextmanager

import numpy as np

from tensmith.compiler.codegen.backends.llvm import compile_kernel, link_kernels
from tensmith.compiler.codegen.emit.emitter import Lanes
from tensmith.compiler.codegen.emit.memory import Array
from tensmith.compiler.codegen.schedules.cpu.attention import on_matrices as attention_on_matrices
from tensmith.compiler.codegen.schedules.cpu.contraction import on_matrices
from tensmith.compiler.dialects import vector
from tensmith.compiler.dialects.matrices import SIDE
from tensmith.compiler.dialects.quantized import DotOp
from tensmith.compiler.families.cpu import backend
from tensmith.compiler.ir import types
from tensmith.compiler.targets.cpu_names import parse_target, this_cpu

WITH_AMX = "cpu:sapphirerapids"
_WORDS = Lanes(SIDE, SIDE)


def use_amx(monkeypatch):
    """Kernels for `WITH_AMX` then run here. Returns the list of the instructions that they use."""
    used, original = [], on_matrices.Registers
    is_native = set(parse_target(WITH_AMX).features) <= set(this_cpu().features)

    def registers(kernel, instruction):
        used.append(instruction.intrinsic)
        return (original if is_native else EmulatedRegisters)(kernel, instruction)

    for schedule in (on_matrices, attention_on_matrices):
        monkeypatch.setattr(schedule, "Registers", registers)
    if not is_native:
        monkeypatch.setattr(backend, "compile_kernel", lambda k, _: compile_kernel(k, this_cpu()))
        monkeypatch.setattr(backend, "link_kernels", lambda k, _: link_kernels(k, this_cpu()))
    return used


class EmulatedRegisters:
    """Like the real ones, they take subnormal bf16 numbers and sums for zeros."""

    def __init__(self, kernel, instruction):
        self.e, self.memory, self.instruction = kernel.emitter, kernel.memory, instruction
        self.group = group = instruction.steps_in_a_word
        self.narrow, self.wide = (types.bf16, types.f32) if group == 2 else (types.i8, types.i32)
        self.sums = self.memory.scratch((4, SIDE, SIDE), self.wide)
        self.operands = self.memory.scratch((8, SIDE, SIDE * group), self.narrow)

    @contextmanager
    def acquired(self):
        yield

    def clear(self, register):
        for row in self.e.loop(SIDE):
            self._set(self.sums, register, row, self.e.constant(0, self.wide, _WORDS))

    def load(self, register, place, once=False):
        e, element = self.e, place.buffer.shaped.element
        width = 4 * SIDE // types.byte_width(element)
        for row in e.loop(SIDE):
            value = self._get(_rows(place), 0, row, 0, width)
            if register >= 4 and element == types.i32:
                words = e.scalar(value)
                halves = (x.to(types.i16).bitcast(types.bf16).value for x in (words, words >> 16))
                order = [n // 2 + n % 2 * SIDE for n in range(2 * SIDE)]
                value = e.emit(vector.ShuffleOp(*halves, order))
            self._set(self.operands if register >= 4 else self.sums, register, row, value)

    def store(self, register, place):
        for row in self.e.loop(SIDE):
            self._set(_rows(place), 0, row, self._get(self.sums, register, row, 0, SIDE))

    def multiply(self, sums, left, right):
        e, group = self.e, self.group
        signs = [kind == np.uint8 for kind in (self.instruction.left, self.instruction.right)]
        for row, word in e.loops([SIDE, SIDE]):
            total = self._get(self.sums, sums, row, 0, SIDE)
            a = self._get(self.operands, left, row, word * group, group)
            b = self._get(self.operands, right, word, 0, SIDE * group)
            self._set(self.sums, sums, row, e.emit(DotOp(total, a, b, *signs)))

    def _get(self, array, register, row, start, width):
        lanes = Lanes(width, width)
        return self.memory.load(array, (register, row, start + lanes.lane), lanes)

    def _set(self, array, register, row, value):
        x, lanes = self.e.scalar(value), Lanes(value.shaped.size, value.shaped.size)
        if x.is_float:
            x = (abs(x.to(types.f32)) < 2.0**-126).select(0, x)
        self.memory.store(x.value, array, (register, row, lanes.lane), lanes)


def _rows(place):
    return Array(place.buffer, place.start, (0, place.stride, 1))
