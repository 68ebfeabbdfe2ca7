"""The tuned architectures, and the settings that pretraining and the presets start from."""

from ml_collections import ConfigDict


def architecture(kind: str) -> ConfigDict:
    """`context` names groups in geometry/groups.py; `trunk` and `head` are widths."""
    context: tuple[str, ...]
    if kind == "dense":  # voxelised surfaces
        context = "children", "occupancy", "place", "siblings"
        ppn = {"context": context, "trunk": (64, 48), "head": 12}
        dar = {"context": context, "trunk": (96, 96, 64), "head": 24}
    elif kind == "sparse":  # LiDAR, splats and all else where many nodes have no neighbour
        context = "nearest", "place", "siblings"
        ppn = {"context": ("children", *context), "trunk": (64, 48), "head": 8}
        dar = {"context": context, "trunk": (128, 96, 64), "head": 16}
    else:
        raise ValueError(f"there is no architecture named {kind!r}; choose dense, sparse or paper")
    return ConfigDict({"family": "tuned", "schedule": "parity", "ppn": ppn, "dar": dar})


def pretraining(kind: str) -> ConfigDict:
    config = ConfigDict()
    config.name = kind
    config.architecture = architecture(kind)
    config.data = ""  # a folder of meshes and scans; without one, generated shapes
    config.clouds = kind  # the mix in training/data/corpus.py
    config.output = ""  # by default runs/NAME
    config.prior = ""  # the run whose PPN stays frozen
    config.seed = 0
    # A round draws clouds, samples their nodes, trains on those, validates and saves a checkpoint.
    config.rounds = 16
    config.clouds_per_round = 128
    config.batches_per_round = 2048
    config.passes = 1
    config.batch = 2048  # nodes
    config.validation_clouds = 64
    config.optimiser = "soap"
    config.rate = 0.005
    config.final_rate = 0.00003
    config.weight_decay = 0.02
    return config


def encoding() -> ConfigDict:
    config = ConfigDict()
    config.models = ("dense", "sparse")  # each GoPC takes the one that codes a sample of it best
    config.gopc = 32  # frames that share an enhancement
    config.gopc_points = 1_000_000  # smaller frames keep joining a GoPC until it has this many points
    config.seed = 0
    config.start = "pretrained"  # or, for ablations, "no_ppn" or "scratch": see training/variants.py
    config.overfit = overfit = ConfigDict()
    overfit.steps = 0  # for any GoPC
    overfit.steps_per_million = 0  # more, for each million points
    overfit.max_steps = 1 << 30
    overfit.max_epochs = 26.0
    overfit.min_nodes = 20_000  # a smaller GoPC cannot pay for an enhancement
    overfit.batch = 1024  # nodes
    overfit.max_batches = 1024  # kept in memory for each GoPC
    overfit.optimiser = "soap"
    overfit.rate = 0.004
    overfit.final_rate = 0.00004
    overfit.smc = True  # without it the step is fixed, and the enhancement's bits are not in the loss
    overfit.thrift = 1.0  # how much the enhancement's bits count in the loss
    overfit.step = 4.0  # SMC's first step, in units of an integer weight
    return config
