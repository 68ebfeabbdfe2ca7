"""One scale of an octree, with the neighbours and lists that the format page gives its nodes."""

import itertools
from functools import cached_property

import numpy as np
from reference.arithmetic import CORNERS, bits_of, clip

LIST = 12


class Scale:
    """The nodes of one scale, in Morton order. `codes` holds their bytes, and 0 for those not yet coded."""

    def __init__(self, above, depth, viewpoint):
        self.above, self.viewpoint = above, viewpoint
        if above is None:
            self.number, self.codes_above = 0, np.array([1])
            self.parents, self.positions = np.array([0]), np.array([[0, 0, 0]])
        else:
            self.number, self.codes_above = above.number + 1, above.codes
            self.parents, self.positions = above.children()
        self.below = depth - 1 - self.number
        self.parities = (self.positions & 1) @ [4, 2, 1]
        self.codes = np.zeros(len(self.positions), np.int64)
        self.first_stage_codes = np.zeros(0, np.int64)

    def children(self):
        """The parent and the position of each node of the next scale."""
        parents, j = np.nonzero(bits_of(self.codes))
        return parents, 2 * self.positions[parents] + CORNERS[j]

    def within(self, reach):
        """[nodes, (2 reach + 1)³]: the node at each offset, with dx the slowest, or -1."""
        # Positions as single Python integers, with room for an offset to overstep either end.
        keys = [(x << 68) + (y << 34) + z for x, y, z in self.positions.tolist()]
        offsets = itertools.product(range(-reach, reach + 1), repeat=3)
        steps = [(x << 68) + (y << 34) + z for x, y, z in offsets]
        node_at = {key: node for node, key in enumerate(keys)}
        return np.array([[node_at.get(key + step, -1) for step in steps] for key in keys])

    @cached_property
    def taps(self):
        return self.within(1)

    @cached_property
    def occupied(self):
        return self.within(2) >= 0

    @cached_property
    def lists(self):
        """[nodes, 12]: each node's list, and then -1."""
        lists = np.full((len(self.positions), LIST), -1)
        if self.above is None:
            return lists
        families = [[] for _ in self.above.positions]
        for node, parent in enumerate(self.parents):
            families[parent].append(node)
        for parent, others in enumerate(self.above.lists.tolist()):
            candidates = [child for other in [parent, *others] if other >= 0 for child in families[other]]
            for node in families[parent]:
                found = np.array([other for other in candidates[:32] if other != node], np.int64)
                if len(candidates) > 13:
                    d = clip(self.positions[found] - self.positions[node], 2047)
                    found = found[np.argsort((d * d).sum(1), kind="stable")[:LIST]]
                lists[node, : len(found)] = found
        return lists

    def codes_of(self, nodes):
        return np.where(nodes >= 0, self.codes[nodes], 0)
