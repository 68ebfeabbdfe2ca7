"""Measure the tables of docs/reliability.md, and write them into it.

    cd tests && ../.venv/bin/python -m stream.measure [damage] [scale] [cluster] [exchange]

`scale` needs 4 GB of temporary disk space. `exchange` compiles the codec once for each vector path.
"""

import filecmp
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from stream import damage as damages
from stream import samples

import hybridinr_jax as hpc
from hybridinr_jax.bench.machine import AVX2_ONLY, time_codec
from hybridinr_jax.commands.demo import rippling_ring

PAGE = Path(__file__).parents[2] / "docs" / "reliability.md"
CODEC = [sys.executable, "-m", "hybridinr_jax.commands.codec"]
DAMAGED_STREAMS = 10_000


def cost(*arguments):
    """The CPU seconds and the peak memory of a whole command."""
    measured = time_codec(*arguments, "--threads=2")
    return f"{measured.cpu_seconds:.1f}", f"{measured.peak_bytes / 1e6:,.0f}"


def damage(folder):
    yield "damage", "streams", "refused", "entries salvaged", "wrong output", "unreported loss"
    rng = np.random.default_rng(0)
    subjects = [
        damages.Subject(folder / "whole"),
        damages.Subject(folder / "geometry", geometry_only=True),
    ]
    for kind in damages.KINDS:
        results = []
        for subject in subjects * (DAMAGED_STREAMS // len(damages.KINDS) // len(subjects)):
            data = subject.damaged(kind, rng)
            results.append((1, subject.is_refused(data), len(subject.expected), *subject.salvage(data)))
        streams, refused, entries, right, wrong, unreported = np.sum(results, axis=0)
        name = kind.__name__.replace("_", " ")
        yield name, f"{streams:,}", f"{refused:,}", f"{right / entries:.0%}", wrong, unreported


def scale(folder):
    yield "input", "command", "CPU seconds", "peak MB"
    inputs, stream, back = folder / "in", folder / "in.hpc", folder / "back"
    encode = "encode", inputs, "--preset=fast", "--time-budget=0", "--force"
    for frames, side, part in [
        (96, 320, "--frames=50:51"),
        (960, 320, "--frames=50:51"),
        (1, 2237, "--box=0,0,0,99,99,99"),
        (1, 7072, "--box=0,0,0,99,99,99"),
    ]:
        samples.sequence(inputs, frames, side)
        label = f"{frames} × {side**2:,} points"
        if not stream.exists():  # fills the caches of compiled code
            cost(*encode)
        yield label, "`encode`", *cost(*encode)
        yield "", "`decode`", *cost("decode", stream, "-o", back)
        assert all(filecmp.cmp(path, back / path.name, shallow=False) for path in inputs.iterdir())
        yield "", f"`decode {part.partition('=')[0]}`", *cost("decode", stream, "-o", back, part, "--force")
        shutil.rmtree(inputs)
        shutil.rmtree(back)


def cluster(folder):
    from stream import clusters

    yield "run", "GoPCs", "workers lost", "bytes", "same as the local stream"
    frames, config = samples.sequence(folder / "frames", 96, 100), samples.small_gopcs(8)
    local = hpc.encode(frames, folder / "local.hpc", config=config)
    yield "local", local.gopcs, "", f"{local.bytes:,}", ""
    with clusters.losing_a_worker() as (address, workers):
        remote = hpc.encode(frames, folder / "remote.hpc", config=config, scheduler=address)
        lost = sum(worker.poll() is not None for worker in workers)
    same = filecmp.cmp(local.output, remote.output, shallow=False)
    yield "two worker processes", remote.gopcs, lost, f"{remote.bytes:,}", "yes" if same else "NO"


def exchange(folder):
    yield "setting", "writes the same bytes", "decodes them"
    inputs, reference = folder / "in", folder / "reference.hpc"
    samples.write(inputs / "2-dense.ply", rippling_ring(0)[:150_000])
    samples.write(inputs / "1-sparse.ply", samples.scan(3000))
    config = folder / "config.py"
    config.write_text("from stream.samples import small_gopcs\nget_config = lambda: small_gopcs(1)")
    encode = ["encode", inputs, "--geometry-only", "--no-verify", f"--config={config}", "--force", "-o"]
    subprocess.run([*CODEC, *encode, reference, "-q"], check=True)
    assert len(hpc.info(reference).models) == 2
    settings = [
        *((f"`--threads={threads}`", [f"--threads={threads}"], {}) for threads in (1, 2, 7)),
        *((f"`--backend={name}`", [f"--backend={name}"], {}) for name in ("cpu", "xla", "pallas")),
        ("AVX2 only", [], AVX2_ONLY),
        ("no vector dot product", [], {"NUMBA_CPU_NAME": "generic"}),
    ]
    for label, options, environment in settings:
        commands = [*encode, folder / "other.hpc"], ["verify", reference, inputs]
        wrote, decoded = (
            subprocess.call([*CODEC, *command, *options, "-q"], env=os.environ | environment) == 0
            for command in commands
        )
        same = wrote and filecmp.cmp(reference, folder / "other.hpc", shallow=False)
        yield label, *("yes" if passed else "NO" for passed in (same, decoded))


def main(names):
    for table in (damage, scale, cluster, exchange):
        if names and table.__name__ not in names:
            continue
        lines = []
        with tempfile.TemporaryDirectory() as folder:
            for row in table(Path(folder)):
                lines.append(f"| {' | '.join(map(str, row))} |\n")
                print(lines[-1], end="", flush=True)
        lines.insert(1, "|---" * len(row) + "|\n")
        place = rf"(?s)(?<=<!-- measured: {table.__name__} -->\n).*?(?=<!-- end -->)"
        PAGE.write_text(re.sub(place, "".join(lines), PAGE.read_text(), count=1))


if __name__ == "__main__":
    main(sys.argv[1:])
