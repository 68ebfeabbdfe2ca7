"""The codecs to compare with: G-PCC (MPEG's TMC13) and Draco."""

import time
from pathlib import Path

import numpy as np

from hybridinr_jax.bench.machine import Cost, time_command, total
from hybridinr_jax.bench.results import DRACO, GPCC, Measurement
from hybridinr_jax.bench.sets import FrameSet, check, read_points, write_points
from hybridinr_jax.errors import CodecError

# Lossless octree coding, without the angular mode that needs a sensor's calibration.
GPCC_FLAGS = (
    "--mode=0",
    "--trisoupNodeSizeLog2=0",
    "--mergeDuplicatedPoints=0",
    "--positionQuantizationScale=1",
    "--neighbourAvailBoundaryLog2=8",
    "--intra_pred_max_node_size_log2=6",
    "--inferredDirectCodingMode=1",
    "--maxNumQtBtBeforeOt=4",
    "--minQtbtSizeLog2=0",
    "--planarModeIdcmUse=0",
    "--disableAttributeCoding=1",
)
DRACO_FRAMES = 6


def measure_gpcc(frames: FrameSet, tmc3: Path, scratch: Path) -> Measurement:
    """One process a frame, with planar coding on or off, whichever is smaller on the first frame."""
    back = scratch / "back.ply"

    def encode(frame: Path, planar: int) -> tuple[int, Cost]:
        stream = scratch / f"{planar}.bin"
        paths = [f"--uncompressedDataPath={frame}", f"--compressedStreamPath={stream}"]
        cost = time_command([tmc3, *GPCC_FLAGS, f"--planarEnabled={planar}", *paths], cores=1)
        return stream.stat().st_size, cost

    trials = [encode(frames.frames[0], planar) for planar in (0, 1)]
    planar = int(trials[1][0] < trials[0][0])
    encodes, decodes = [], []
    for frame in frames.frames:
        encodes.append(encode(frame, planar) if encodes else trials[planar])
        paths = [f"--compressedStreamPath={scratch / f'{planar}.bin'}", f"--reconstructedDataPath={back}"]
        decodes.append(time_command([tmc3, "--mode=1", "--outputBinaryPly=1", *paths], cores=1))
        check(frame, read_points(back))
        back.unlink()
    sizes, costs = zip(*encodes, strict=True)
    return Measurement(frames.name, len(sizes), frames.points, GPCC, 1, sum(sizes), total(costs), total(decodes))


def measure_draco(frames: FrameSet, scratch: Path) -> Measurement:
    """Level 10 on the exact grid, file to file inside this process, over the first few frames."""
    import DracoPy

    frames = frames.first(DRACO_FRAMES)
    stream, back = scratch / "frame.drc", scratch / "back.ply"
    size, encodes, decodes = 0, [], []
    for frame in frames.frames:
        start = time.perf_counter()
        points = read_points(frame)
        if (points % 1).any():
            raise CodecError(f"{frame} is not on an integer grid, which Draco needs to be lossless")
        bits = max(int(np.ptp(points)).bit_length(), 1)
        grid = {"quantization_range": 2**bits - 1, "quantization_origin": [float(points.min())] * 3}
        size += stream.write_bytes(DracoPy.encode(points, quantization_bits=bits, compression_level=10, **grid))
        middle = time.perf_counter()
        write_points(back, np.asarray(DracoPy.decode(stream.read_bytes()).points, np.float32))
        encodes.append(Cost(middle - start))
        decodes.append(Cost(time.perf_counter() - middle))
        check(frame, read_points(back))
    return Measurement(frames.name, len(encodes), frames.points, DRACO, 1, size, total(encodes), total(decodes))
