"""The groups of context that a network can read, and the schedules that order a scale's bits."""

from hybridinr_jax.kernels.program import Input

GROUPS = {
    group.name: group
    for group in (
        Input("children", 236, bits=True),  # the 26 neighbours' child bytes, and which are not yet coded
        Input("nearest", 176, bits=False),  # the nearest nodes, planes through them, and scan patterns
        Input("occupancy", 128, bits=True),  # the 5³ nodes around
        Input("ones", 4, bits=True),
        Input("place", 12, bits=False),  # the position, and statistics of the scale
        Input("siblings", 32, bits=True),  # the paper's LSOP, with the scale
    )
}

# Each stage is a set of parities, 4x + 2y + z of the lowest bits of a node's cell. A stage codes child 0
# of all its nodes, then child 1, and so on.
SCHEDULES = {
    "parity": tuple((parity,) for parity in (0, 3, 5, 6, 1, 2, 4, 7)),
    "child": (tuple(range(8)),),
}
