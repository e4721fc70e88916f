"""What a kernel expects to be bound. All of these are immutable, and compare by value."""

import enum
from typing import NamedTuple

from tensmith.hal.buffer import Ref


class Access(enum.Flag):
    """What a kernel may do with a binding."""

    READ = 1
    WRITE = 2
    READ_WRITE = 3


class DescriptorSetLayout(NamedTuple):
    """A group of bindings. Those of a push-only layout are given with each dispatch."""

    bindings: tuple[Access, ...]
    push_only: bool = True


class ExecutableLayout(NamedTuple):
    """An entry point's signature: its sets, and the number of its 64-bit push constants."""

    set_layouts: tuple[DescriptorSetLayout, ...]
    push_constants: int = 0

    @property
    def bindings(self) -> tuple[Access, ...]:
        """The bindings of all sets, in the order in which the kernel gets them."""
        return tuple(access for layout in self.set_layouts for access in layout.bindings)


class DescriptorSet(NamedTuple):
    """Ranges that were checked against a layout once, for use in any number of dispatches."""

    layout: DescriptorSetLayout
    bindings: tuple[Ref, ...]
