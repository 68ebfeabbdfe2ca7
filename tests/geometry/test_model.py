import json

import pytest
import zstandard

from hybridinr_jax.errors import CodecError
from hybridinr_jax.signals import model
from hybridinr_jax.signals.model import Model


def edited(change):
    line, _, weights = zstandard.decompress(model.named("dense-prior").to_bytes()).partition(b"\n")
    description = json.loads(line)
    change(description, next(fields for kind, fields in description["ops"] if kind == "Conv"))
    return zstandard.compress(json.dumps(description).encode() + b"\n" + weights)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole, conv: whole.update(context_version=2), "newer version"),
        (lambda whole, conv: whole["ops"].append(["Lookup", {}]), "unknown op"),
        (lambda whole, conv: whole["ops"].pop(), "end by coding"),
        (lambda whole, conv: whole["shapes"].update(more=[10**12]), "shapes"),
        (lambda whole, conv: whole["architecture"].update(schedule="child"), "parity schedule"),
        (lambda whole, conv: conv.update(sources=[99]), "later value"),
        (lambda whole, conv: conv.update(column=1), "out of range"),
        (lambda whole, conv: conv.update(shift=40), "shift"),
        (lambda whole, conv: conv.update(weight="other"), "missing"),
        (lambda whole, conv: conv.update(bounds=[0, 255]), "bounds"),
    ],
)
def test_a_faulty_model_is_refused_with_the_cause(change, cause):
    with pytest.raises(CodecError, match=cause):
        Model.from_bytes(edited(change))


def test_models_are_found_by_folder_name_and_hash(tmp_path):
    dense = model.named("dense")
    dense.save(tmp_path)
    assert model.load(tmp_path).hash == model.load("dense").hash == dense.hash
    assert model.shipped(dense.hash) is dense
    assert model.shipped(bytes(8)) is None
    with pytest.raises(CodecError, match="no model here"):
        model.load(tmp_path / "missing")


def test_the_shipped_models_stay_under_ten_megabytes():
    assert sum(path.stat().st_size for path in model.SHIPPED.iterdir()) < 10_000_000
