"""The codecs to compare with. G-PCC is a command; the others are libraries, timed from file to file."""

import lzma
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path

import laspy
import numpy as np

from hybridinr_jax import files
from hybridinr_jax.bench.checks import check_file, check_points, require
from hybridinr_jax.bench.machine import REPEATS, Cost, Cpu, time_call, time_command, total
from hybridinr_jax.bench.measurement import DRACO, GPCC, LAZ, XZ, Measurement, measured
from hybridinr_jax.bench.sets import FrameSet, scratch, write_ply
from hybridinr_jax.errors import CodecError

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
FLOAT32_WHOLE = 1 << 23  # Draco's positions are float32, and it rounds by adding a half.

Conversion = Callable[[Path, Path], object]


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
        stream.write_bytes(_draco_encode(files.read(frame).positions, exact_grid=True))

    def decode(stream: Path, back: Path) -> None:
        write_ply(back, np.asarray(DracoPy.decode(stream.read_bytes()).points))

    return _through(frames.first(DRACO_FRAMES), DRACO, encode, decode, check_points)


def draco_whole(frames: FrameSet) -> Measurement | None:
    """Every column and the order, but no header or faces. None if float32 cannot hold the positions."""
    import DracoPy

    def positions_of(cloud: files.Cloud) -> tuple[np.ndarray, bool]:
        finite = np.isfinite(cloud.positions).all()
        if finite and np.array_equal(cloud.positions, np.rint(cloud.positions)):
            cells = cloud.positions.astype(np.float64) - cloud.positions.min(axis=0)
            if cells.max() < FLOAT32_WHOLE:
                return cells, True
        return cloud.positions, False

    def columns_of(cloud: files.Cloud) -> dict[str, np.ndarray]:
        """Draco takes float32 and short unsigned integers, which hold the bits of any other type."""
        columns = (np.ascontiguousarray(column)[:, None] for column in cloud.attributes.values())
        typed = (c if c.dtype == np.float32 else c.view(f"u{min(c.itemsize, 2)}") for c in columns)
        return {str(number): column for number, column in enumerate(typed)}

    def encode(frame: Path, stream: Path) -> None:
        cloud = files.read(frame)
        columns = columns_of(cloud) or None
        stream.write_bytes(
            _draco_encode(*positions_of(cloud), preserve_order=True, generic_attributes=columns)
        )

    def decode(stream: Path, back: Path) -> None:
        cloud = DracoPy.decode(stream.read_bytes())
        with back.open("wb") as file:
            np.savez(
                file, points=cloud.points, **{a["name"]: a["data"] for a in cloud.attributes if a["name"]}
            )

    def check(frame: Path, back: Path) -> None:
        cloud = files.read(frame)
        with np.load(back) as decoded:
            for name, column in (columns_of(cloud) | {"points": positions_of(cloud)[0]}).items():
                require(np.array_equal(decoded[name], column, equal_nan=True), frame)

    for frame in frames.frames:
        positions = positions_of(files.read(frame))[0]
        if not np.array_equal(positions, positions.astype(np.float32), equal_nan=True):
            return None
    return _through(frames, DRACO, encode, decode, check)


def _draco_encode(positions: np.ndarray, exact_grid: bool, **options: object) -> bytes:
    import DracoPy

    bits = max(int(positions.max()).bit_length(), 1) if exact_grid else 0  # With 0, floats stay as they are.
    grid = {"quantization_range": 2**bits - 1, "quantization_origin": [0.0] * 3} if exact_grid else {}
    points = positions.astype(np.float32)
    return bytes(DracoPy.encode(points, quantization_bits=bits, compression_level=10, **grid, **options))


def xz(frames: FrameSet) -> Measurement:
    """Each file through liblzma, as `xz -9` sends it."""

    def encode(frame: Path, stream: Path) -> None:
        stream.write_bytes(lzma.compress(frame.read_bytes(), preset=9))

    def decode(stream: Path, back: Path) -> None:
        back.write_bytes(lzma.decompress(stream.read_bytes()))

    return _through(frames, XZ, encode, decode, check_file)


def laz(frames: FrameSet) -> Measurement | None:
    """LASzip on one thread. None for a set that LAS cannot hold exactly."""
    backend = laspy.LazBackend.Lazrs
    try:
        plain = {
            frame: b"".join(files.write(files.read(frame), ".las", ["comments"])) for frame in frames.frames
        }
    except CodecError:
        return None

    def encode(frame: Path, stream: Path) -> None:
        with stream.open("wb") as file:
            laspy.read(BytesIO(plain[frame])).write(file, do_compress=True, laz_backend=backend)

    def decode(stream: Path, back: Path) -> None:
        with back.open("wb") as file:
            laspy.read(stream, laz_backend=backend).write(file, do_compress=False)

    def check(frame: Path, back: Path) -> None:
        rows = [laspy.read(source).points.array.tobytes() for source in (BytesIO(plain[frame]), back)]
        require(rows[0] == rows[1], frame)

    try:
        return _through(frames, LAZ, encode, decode, check)
    except laspy.LaspyException as error:
        raise CodecError(f"laspy refuses it: {error}") from error


def _through(
    frames: FrameSet, name: str, encode: Conversion, decode: Conversion, check: Conversion
) -> Measurement:
    size, encodes, decodes = 0, [], []
    with scratch() as folder:
        for frame in frames.frames:
            stream, back = folder / "stream", folder / f"back{frame.suffix}"
            encodes.append(time_call(partial(encode, frame, stream)))
            decodes.append(time_call(partial(decode, stream, back)))
            size += stream.stat().st_size
            check(frame, back)
    return measured(frames, name, Cpu.ONE, size, total(encodes), total(decodes))
