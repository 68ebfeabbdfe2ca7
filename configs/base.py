"""The tuned architectures, and the settings that pretraining and the presets start from."""

from ml_collections import ConfigDict

from hybridinr_jax.errors import CodecError

# `context` names groups in each signal's groups.py; `trunk` and `head` are widths.
_DENSE = "children", "occupancy", "place", "siblings"  # voxelised surfaces
_SPARSE = "nearest", "place", "siblings"  # LiDAR, splats and all else where many nodes have no neighbour
_COLOUR = "offsets", "references", "setting"  # of voxels
_VALUES = (*_COLOUR, "guides")  # ranges, intensities, coordinates, and the colours of scans
_PPNS = {
    "dense": {"context": _DENSE, "trunk": (64, 48), "head": 12},
    "sparse": {"context": ("children", *_SPARSE), "trunk": (64, 48), "head": 8},
    "colour": {"context": _COLOUR, "trunk": (24,), "head": (8,), "curves": 2},
    "values": {"context": _VALUES, "trunk": (32, 24), "head": (12,), "curves": 2},
}
_DARS = {
    "dense": {"context": _DENSE, "trunk": (80, 64, 48), "head": 16},
    "sparse": {"context": _SPARSE, "trunk": (80, 64), "head": 12},
    "dense-max": {"context": _DENSE, "trunk": (224, 192, 160, 96), "head": 40},
    "sparse-max": {"context": _SPARSE, "trunk": (192, 160, 128, 80), "head": 24},
    "colour": {"context": _COLOUR, "trunk": (48, 32), "head": (20,), "curves": 2},
    "values": {"context": _VALUES, "trunk": (64, 48), "head": (40,), "curves": 3},
    "colour-max": {"context": _COLOUR, "trunk": (160, 128, 64), "head": (64, 48), "curves": 3},
    "values-max": {"context": _VALUES, "trunk": (128, 96, 64), "head": (64, 48), "curves": 4},
}


def clouds_of(kind: str) -> str:
    """A larger DAR shares its clouds and its PPN with the usual one."""
    return kind.removesuffix("-max")


def architecture(kind: str) -> ConfigDict:
    if kind not in _DARS:
        raise CodecError(f"there is no architecture named {kind!r}; choose {', '.join(_DARS)} or paper")
    ppn, dar = _PPNS[clouds_of(kind)], _DARS[kind]
    family, schedule = ("values", "fronts") if "curves" in dar else ("tuned", "parity")
    return ConfigDict({"family": family, "schedule": schedule, "ppn": ppn, "dar": dar})


def pretraining(kind: str) -> ConfigDict:
    config = ConfigDict()
    config.name = kind
    config.architecture = architecture(kind)
    config.data = ""  # a folder of meshes, clouds and scans; without one, generated shapes
    config.clouds = clouds_of(kind)  # the mix in pretraining/data
    config.output = ""  # by default runs/NAME
    config.prior = ""  # the run whose PPN stays frozen
    config.start = ""  # a run or shipped model to carry on from; by default, random weights
    config.seed = 0
    # A round draws more clouds, samples nodes, trains on those, validates and saves a checkpoint.
    config.rounds = 16
    config.clouds_per_round = 128
    config.window = 8  # rounds that a cloud stays for; a network learns a few clouds by heart
    config.batches_per_round = 2048
    config.passes = 1
    config.batch = 2048  # nodes
    config.validation_clouds = 64
    config.optimiser = "soap"
    config.rate = 0.005
    config.final_rate = 0.00003
    config.decay = 0.0  # if set, each step takes this share off the rate, in place of a straight line down
    config.weight_decay = 0.02
    if config.architecture.family == "values":  # A row has more context than a node, and more to teach.
        config.update(
            rounds=32, clouds_per_round=32, batches_per_round=1024, batch=1024, validation_clouds=16
        )
    return config


def encoding() -> ConfigDict:
    config = ConfigDict()
    config.models = ("dense", "sparse")  # each GoPC takes the one that codes a sample of it best
    config.gopc = 128  # frames that share an enhancement
    config.gopc_points = 1_000_000  # smaller frames keep joining a GoPC until it has this many points
    config.seed = 0
    config.start = "pretrained"  # or, for ablations, "no_ppn" or "scratch": see fitting/variants.py
    config.quick = False  # code scans and attributes by simple differences: larger, and many times faster
    config.tail = tail = ConfigDict()  # the finest scales of sparse clouds may bypass the networks
    tail.price = 0.03  # the bits that the networks must save on a node to be worth its time
    tail.isolated_scales = 32  # the most that they code of the scales in which every point is alone
    config.overfit = _overfitting()
    config.least_share = 0.2  # of a GoPC's bytes; a signal with less is not overfitted
    config.minor_models = ()  # quicker ones, for geometry that has less than that share
    config.columns = columns = ConfigDict()  # the value networks, for colours, ranges and other measurements
    columns.models = ()  # without any, packing codes every column itself
    columns.hope = 0.0  # a further share that overfitting is expected to save; with 1 they take all they can
    columns.overfit = _overfitting()
    return config


def _overfitting() -> ConfigDict:
    overfit = ConfigDict()
    overfit.steps = 0  # for any GoPC
    overfit.steps_per_million = 0  # more, for each million points
    overfit.max_steps = 1 << 30
    overfit.max_epochs = 26.0
    overfit.min_nodes = 20_000  # a smaller GoPC cannot pay for an enhancement
    overfit.batch = 1024  # nodes
    overfit.max_batches = 2048  # kept in memory for each GoPC
    overfit.vmap = False  # overfit GoPCs together even on a single CPU, where that is slower
    overfit.optimiser = "soap"
    overfit.rate = 0.004
    overfit.final_rate = 0.00004
    overfit.decay = 0.0  # as in pretraining
    overfit.always_send = False  # keep an enhancement even where it does not pay, as the paper does
    overfit.sparse_pace = 1.0  # times the rate, for models that read `nearest`; scans vary more
    overfit.smc = True  # without it the step is fixed, and the enhancement's bits are not in the loss
    overfit.rate_weight = 1.3  # of the enhancement's bits in the loss; noisy steps need more than 1
    overfit.step = 2.0  # SMC's first step, in units of an integer weight
    return overfit
