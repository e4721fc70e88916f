"""Which blocks of a region control must pass through to reach which."""

from collections import defaultdict

from tensmith.compiler.ir.core import Block, Region


def successors(block: Block) -> list[Block]:
    """The blocks of the same region that `block` may branch to."""
    targets = block.last.successors if block.last else []
    return [target for target in targets if target.parent is block.parent]


def reverse_postorder(region: Region) -> list[Block]:
    """The blocks that the entry reaches, each after the blocks that dominate it."""
    entry = region.blocks[0]
    order, seen = [], {entry}
    path = [(entry, iter(successors(entry)))]
    while path:
        block, remaining = path[-1]
        target = next((target for target in remaining if target not in seen), None)
        if target is None:
            order.append(block)
            path.pop()
        else:
            seen.add(target)
            path.append((target, iter(successors(target))))
    return order[::-1]


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each reachable block, the blocks that it dominates immediately."""
    order = reverse_postorder(region)
    number = {block: n for n, block in enumerate(order)}
    predecessors = defaultdict(list)
    for block in reversed(order):
        for target in successors(block):
            predecessors[number[target]].append(number[block])

    parent = {0: 0}
    settled = False
    while not settled:
        settled = True
        for n in range(1, len(order)):
            common, *others = (p for p in predecessors[n] if p in parent)
            for other in others:
                while common != other:
                    common, other = parent[max(common, other)], min(common, other)
            settled &= parent.get(n) == common
            parent[n] = common

    children: dict[Block, list[Block]] = {block: [] for block in order}
    for n in range(1, len(order)):
        children[order[parent[n]]].append(order[n])
    return children
