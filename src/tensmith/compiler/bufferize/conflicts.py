"""When a write spoils a read of the same buffer.

A read is meant to see the contents of its *definition*. A write to its buffer conflicts with it if
some run goes definition, write, read. We assume that one does, unless an exemption below applies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tensmith.compiler.bufferize.facts import Facts
from tensmith.compiler.bufferize.interface import Alias, Insertion
from tensmith.compiler.bufferize.order import block_in
from tensmith.compiler.bufferize.windows import Window, are_disjoint
from tensmith.compiler.ir import Operation, Use, Value


@dataclass
class Suspect:
    """A read and a write of what may be one buffer, and one of the read's definitions."""

    facts: Facts
    definition: Value
    write: Use
    read: Use

    def is_conflict(self) -> bool:
        return not any(applies(self) for applies in EXEMPTIONS)

    @cached_property
    def runs_once(self) -> bool:
        """Whether no loop repeats both for one definition, as `def; loop { read; write }` does."""
        loop = self.facts.loop_between(self.definition, self.read.op)
        if loop and self.facts.order.contains(loop, self.write.op):
            return False
        return not self._share_a_cycle_of_blocks()

    def _share_a_cycle_of_blocks(self) -> bool:
        order = self.facts.order
        for region, _ in order.regions_around(self.read.op.block):
            read, write, definition = (
                block_in(region, block)
                for block in (self.read.op.block, self.write.op.block, self.definition.block)
            )
            if (
                read
                and write
                and order.last_way_back(read)
                and write in order.reachable(read, avoiding=definition)
                and read in order.reachable(write, avoiding=definition)
            ):
                return True
            if definition:
                break
        return False

    def stays_put(self, written: Window | None) -> bool:
        """Whether what holds of this window holds of earlier iterations' too."""
        is_constant = written and all(isinstance(n, int) for extent in written for n in extent)
        return is_constant or self.runs_once

    def insertion(self, use: Use) -> Insertion[Operation] | None:
        model = self.facts.models[use.op]
        return model if isinstance(model, Insertion) else None


def write_is_the_definition(s: Suspect) -> bool:
    """The read is meant to see this very write.

    %1 = fill outs(%0)      // write, definition
    print %1                // read
    """
    return [alias.value for alias in s.facts.aliases[s.write]] == [s.definition]


def read_is_the_write(s: Suspect) -> bool:
    """An op that updates an operand knows to read before it overwrites.

    %1 = matmul ins(%a, %b) outs(%0)    // read, write
    """
    return s.read is s.write and s.runs_once


def read_comes_first(s: Suspect) -> bool:
    """The read is over when the write begins.

    print %0                // read
    %1 = fill outs(%0)      // write
    """
    return s.facts.order.is_before(s.read.op, s.write.op) and s.runs_once


def write_precedes_the_definition(s: Suspect) -> bool:
    """The definition replaces whatever the write left.

    %1 = fill outs(%0)      // write
    %2 = fill outs(%0)      // definition
    print %2                // read
    """
    return s.definition.op is not None and s.facts.order.is_before(s.write.op, s.definition.op)


def write_is_part_of_the_definition(s: Suspect) -> bool:
    """A result comes to be when its op's regions are done. What they yield is a read of its own.

    %2 = scf.if %c {        // definition
      %1 = fill outs(%0)    // write
      ...
    """
    op = s.definition.op
    return op is not None and op is not s.write.op and s.facts.order.contains(op, s.write.op)


def write_is_outside_the_arguments_life(s: Suspect) -> bool:
    """No path leads from the write to the read without entering the argument's block anew.

    ^first:
      %1 = fill outs(%0)    // write
      cf.br ^second(%1)
    ^second(%2):            // definition
      print %2              // read
    """
    if s.definition.op is not None:
        return False
    home = s.definition.block
    write, read = (block_in(home.parent, use.op.block) for use in (s.write, s.read))
    if write is None:
        return True
    if write is home or (write is read and s.facts.order.dominates(home, write)):
        return False
    return read not in s.facts.order.reachable(write, avoiding=home)


def branches_exclude_each_other(s: Suspect) -> bool:
    """Only one of the two runs.

    scf.if %c { %1 = fill outs(%0) } else { print %0 }
    """
    order, read, write = s.facts.order, s.read.op, s.write.op
    if order.contains(read, write) or order.contains(write, read):
        return False
    read, write = order.side_by_side(read, write)
    if read.block.parent is write.block.parent or read.parent_op is None:
        return False
    return s.facts.models[read.parent_op].has_exclusive_regions() and s.runs_once


def access_is_elementwise(s: Suspect) -> bool:
    """Each element is read just before it is replaced, and both operands number theirs alike.

    %1 = exp ins(%0) outs(%0)
    """
    if s.read.op is not s.write.op or not s.facts.models[s.read.op].is_elementwise(s.read, s.write):
        return False

    def keeps_indices(use: Use, alias: Alias) -> bool:
        return alias.equivalent and s.facts.models[use.op].keeps_indices(use, alias.value)

    def derives(value: Value, origin: Value) -> bool:
        return s.facts.always_derives(value, lambda v: v is origin, origin, keeps_indices)

    read, written = s.read.value, s.write.value
    return (derives(read, written) or derives(written, read)) and s.runs_once


def insertion_skips_the_written_part(s: Suspect) -> bool:
    """An insertion does not read the part of its destination that it replaces.

    %1 = extract_slice %0[%i][4][1]
    %2 = fill outs(%1)                          // write
    %3 = insert_slice %2 into %0[%i][4][1]      // read of %0
    """
    insertion = s.insertion(s.read)
    if insertion is None or s.read is not insertion.dest:
        return False
    return insertion.lies_in_target(s.write.value) and s.stays_put(insertion.window(s.read))


def insertion_changes_nothing(s: Suspect) -> bool:
    """The source is already where the insertion puts it, so it survives.

    %1 = extract_slice %0[%i][4][1]
    %2 = fill outs(%1)
    %3 = insert_slice %2 into %0[%i][4][1]      // write of %0, read of %2
    print %2                                    // another read
    """
    insertion = s.insertion(s.write)
    if insertion is None or s.read.value is not insertion.source.value:
        return False
    return insertion.lies_in_target(s.read.value)


def parts_are_disjoint(s: Suspect) -> bool:
    """The two touch parts of one tensor that do not overlap.

    %1 = extract_slice %0[0][4][1]
    %2 = insert_slice %x into %0[4][4][1]       // write
    print %1                                    // read
    """
    written = s.facts.models[s.write.op].window(s.write)
    if written is None or not s.stays_put(written):
        return False

    def stays_clear(use: Use) -> bool:
        if use.value is not s.write.value or use in s.facts.writes:
            return False
        window = s.facts.models[use.op].window(use)
        return window is not None and are_disjoint(window, written)

    def is_other_part(value: Value) -> bool:
        sources = s.facts.sources(value)
        return len(sources) == 1 and stays_clear(sources[0][0])

    return stays_clear(s.read) or s.facts.always_derives(s.read.value, is_other_part, s.write.value)


def traced_parts_are_disjoint(s: Suspect) -> bool:
    """The same, through any number of slices and updates. Concatenations need this.

    %1 = fill outs(extract_slice %0[0][4][1])
    %2 = insert_slice %1 into %0[0][4][1]
    %3 = exp ins(%1) outs(extract_slice %2[4][4][1])        // read, write
    """
    facts = s.facts
    if not facts.options.trace_slices:
        return False
    read, written = (facts.places[use.value] for use in (s.read, s.write))
    if s.read not in facts.writes:
        read = read.narrowed(facts.models[s.read.op].window(s.read))
    written = written.narrowed(facts.models[s.write.op].window(s.write))
    return read.avoids(written) and s.stays_put(written.window)


EXEMPTIONS: tuple[Callable[[Suspect], bool], ...] = (
    write_is_the_definition,
    read_is_the_write,
    read_comes_first,
    write_precedes_the_definition,
    write_is_part_of_the_definition,
    write_is_outside_the_arguments_life,
    branches_exclude_each_other,
    access_is_elementwise,
    insertion_skips_the_written_part,
    insertion_changes_nothing,
    parts_are_disjoint,
    traced_parts_are_disjoint,
)
