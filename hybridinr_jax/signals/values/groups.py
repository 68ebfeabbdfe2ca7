"""The groups of context that a value network can read."""

from hybridinr_jax.kernels.program import Input

SCHEDULE = "fronts"

GROUPS = {
    group.name: group
    for group in (
        Input("offsets", 48, bits=False),  # where the references lie or, in a chain, its steps
        Input("references", 48, bits=False),  # their values in every column, less the nearest one's
        Input("guides", 48, bits=False),  # how the row differs from its references in each guide
        Input("first", 24, bits=False),  # the same for its first column, once that is coded
        Input("second", 24, bits=False),
        Input("setting", 16, bits=False),  # the search, the kind of columns, and the position
    )
}
CODED = "first", "second"  # known after one column, and after two
