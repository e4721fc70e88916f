"""What the pipeline asks of a family of devices."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from tensmith.compiler.codegen.kernels import Backend
from tensmith.compiler.dialects import tsm
from tensmith.compiler.ir import Pass
from tensmith.compiler.precision.integer_products import MultiplyCodes


@dataclass(frozen=True)
class Family(ABC):
    """The devices that one program serves. Making one refuses a target that it does not know."""

    name: ClassVar[str]
    """What its targets' names start with, and what `load` calls its devices."""
    examples: ClassVar[tuple[str, ...]]
    """Of those names, for help and for errors."""
    gathered_channels: ClassVar[int] = 0
    """How many its convolutions read at a time, if they need no padded copy of an image."""
    few_rows: ClassVar[int] = 0
    """Up to so many, its products compute their left factor, with any norm of the rows."""
    has_many_threads: ClassVar[bool] = False
    """Whether a long sort, scan or scatter is worth more work, to spread it over them."""

    targets: tuple[str, ...]
    precision: str = "f32"
    weights: str | None = None

    @property
    def weight_format(self) -> str | None:
        """What weights are stored as; None leaves them as they are."""
        return self.weights

    def quantizing(self) -> list[Pass]:
        """The passes that choose which products are taken in integers."""
        return [MultiplyCodes()]

    @abstractmethod
    def can_schedule(self, op: tsm.AttentionOp) -> bool:
        """Whether it takes the op whole."""

    @abstractmethod
    def splitting(self) -> list[Pass]:
        """The passes that cut work up, so that all of its cores get some."""

    def before_layouts(self) -> list[Pass]:
        """Its own ways to compute an op."""
        return []

    @abstractmethod
    def after_layouts(self) -> list[Pass]:
        """The passes that store tensors as its kernels read them."""

    def before_kernels(self) -> list[Pass]:
        """Its own passes on buffers."""
        return []

    @abstractmethod
    def backend(self) -> Backend[Any]: ...
