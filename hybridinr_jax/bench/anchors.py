"""The codecs that geometry is compared with: G-PCC's program, and the Draco library from file to file."""

from functools import partial
from pathlib import Path

import numpy as np

from hybridinr_jax import files
from hybridinr_jax.bench.checks import check_points
from hybridinr_jax.bench.machine import REPEATS, Cost, Cpu, time_call, time_command, total
from hybridinr_jax.bench.measurement import DRACO, GPCC, Measurement, measured
from hybridinr_jax.bench.sets import FrameSet, scratch, write_ply

# Lossless octree coding, without the angular mode that needs a sensor's calibration.
GPCC_GEOMETRY = """--mode=0 --trisoupNodeSizeLog2=0 --mergeDuplicatedPoints=0 --positionQuantizationScale=1
    --neighbourAvailBoundaryLog2=8 --intra_pred_max_node_size_log2=6 --inferredDirectCodingMode=1
    --maxNumQtBtBeforeOt=4 --minQtbtSizeLog2=0 --planarModeIdcmUse=0"""
# Lossless colour, as in TMC13's cfg/octree-predt-ctc-lossless-geom-lossless-attrs.yaml. Order matters.
GPCC_COLOUR = """--convertPlyColourspace=1 --transformType=1 --numberOfNearestNeighborsInPrediction=3
    --levelOfDetailCount=12 --intraLodPredictionSkipLayers=0 --interComponentPredictionEnabled=0
    --adaptivePredictionThreshold=64 --qp=4 --qpChromaOffset=0 --bitdepth=8 --colourMatrix=8
    --attrOffset=0 --attrScale=1 --attribute=color"""
DRACO_FRAMES = 6


def gpcc(frames: FrameSet, tmc3: Path, colour: bool = False) -> Measurement:
    """One process a frame, with planar coding on or off, whichever is smaller on the first frame."""
    flags = [*GPCC_GEOMETRY.split(), *(GPCC_COLOUR.split() if colour else ["--disableAttributeCoding=1"])]
    with scratch() as folder:
        streams, back = [folder / "0.bin", folder / "1.bin"], folder / "back.ply"

        def encode(frame: Path, planar: int) -> tuple[int, Cost]:
            paths = f"--uncompressedDataPath={frame}", f"--compressedStreamPath={streams[planar]}"
            cost = time_command([tmc3, *flags, f"--planarEnabled={planar}", *paths])
            return streams[planar].stat().st_size, cost

        trials = [encode(frames.frames[0], planar) for planar in (0, 1)]
        planar = int(trials[1][0] < trials[0][0])
        encodes: list[tuple[int, Cost]] = []
        decodes, repeats = [], REPEATS if len(frames.frames) < REPEATS else 1
        for frame in frames.frames:
            encodes.append(encode(frame, planar) if encodes else trials[planar])
            paths = f"--compressedStreamPath={streams[planar]}", f"--reconstructedDataPath={back}"
            runs = [time_command([tmc3, "--mode=1", "--outputBinaryPly=1", *paths]) for _ in range(repeats)]
            decodes.append(sorted(runs, key=lambda cost: cost.seconds)[repeats // 2])
            check_points(frame, back)
            back.unlink()
    sizes, costs = zip(*encodes, strict=True)
    return measured(frames, GPCC, Cpu.ONE, sum(sizes), total(costs), total(decodes))


def draco(frames: FrameSet) -> Measurement:
    """Level 10 on the exact grid, over the first few frames of a voxelised set."""
    import DracoPy

    def encode(frame: Path, stream: Path) -> None:
        positions = files.read(frame).positions.astype(np.float32)
        bits = max(int(positions.max()).bit_length(), 1)
        grid = {"quantization_range": 2**bits - 1, "quantization_origin": [0.0] * 3}
        stream.write_bytes(DracoPy.encode(positions, quantization_bits=bits, compression_level=10, **grid))

    def decode(stream: Path, back: Path) -> None:
        write_ply(back, np.asarray(DracoPy.decode(stream.read_bytes()).points))

    frames, size, encodes, decodes = frames.first(DRACO_FRAMES), 0, [], []
    with scratch() as folder:
        stream, back = folder / "stream", folder / "back.ply"
        for frame in frames.frames:
            encodes.append(time_call(partial(encode, frame, stream)))
            decodes.append(time_call(partial(decode, stream, back)))
            size += stream.stat().st_size
            check_points(frame, back)
    return measured(frames, DRACO, Cpu.ONE, size, total(encodes), total(decodes))
