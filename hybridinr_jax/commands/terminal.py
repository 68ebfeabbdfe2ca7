"""What all the commands share: flags, short help, one line for an error, and a progress bar."""

import atexit
import ctypes
import gc
import os
import re
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from absl import flags

from hybridinr_jax.commands import settings
from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import printable
from hybridinr_jax.jobs.outputs import describe

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # from malloc.h
_BROKEN_PIPE = 128 + 13  # as if SIGPIPE had ended the process


def launch(
    main: Callable[[list[str]], object],
    usage: str | Callable[[list[str]], str],
    flag_values: flags.FlagValues = flags.FLAGS,
) -> NoReturn:
    """Parse the flags, and call `main` with the other arguments. `--any-order` means `--any_order`."""
    program, *arguments = sys.argv
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options = [re.sub(r"^--[\w-]+", lambda m: "--" + m[0][2:].replace("-", "_"), a) for a in arguments[:end]]
    options = list(map(settings.set_aside, options)) if settings.FLAG in flag_values else options
    _set_up_process()
    try:
        if "--version" in options:
            from importlib.metadata import version

            print(f"HybridINR {version('hybridinr-jax')}")
        elif {"-h", "--help"} & set(options):
            print((usage if isinstance(usage, str) else usage(options)).strip())
        else:
            main(flag_values([program, *options, *arguments[end:]])[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)
    except KeyboardInterrupt:
        _fail("interrupted; earlier outputs are untouched", 128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("HYBRIDINR_DEBUG"):
            raise
        _fail(_explain(error), 2 if isinstance(error, flags.Error) else 1)
    sys.exit(0)


def _set_up_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleared away
    # Imports make many objects and no garbage, so searching them, then and at exit, is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.setswitchinterval(0.0005)  # or a thread that leaves a compiled loop waits 5 ms for a busy one
    # glibc would give each frame's arrays back to the system, and take a page fault for them in the next.
    if sys.platform == "linux" and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        tune(_M_MMAP_THRESHOLD, 32 << 20)
        tune(_M_TOP_PAD, 64 << 20)


def _explain(error: Exception) -> str:
    match error:
        case CodecError():
            return str(error)
        case OSError():
            return describe(error)
        case flags.Error():
            return f"{str(error).rstrip('.')}; see --help"
        case MemoryError():
            return "out of memory; close other programs, or use fewer --threads"
    return (
        f"internal error ({type(error).__name__}: {error}); set HYBRIDINR_DEBUG=1 for a traceback to report"
    )


def _fail(message: str, status: int) -> NoReturn:
    note(f"error: {message}")
    sys.exit(status)


def note(message: str) -> None:
    """One line on the standard error, in place of any progress bar."""
    print("\r\033[K" * sys.stderr.isatty() + printable(message), file=sys.stderr)


def explain_compilation() -> None:
    """Say why the first run is slow, if this one turns out to be it."""
    from hybridinr_jax.kernels.jit import announce_compilation

    announce_compilation(lambda: note("compiling for this processor; later runs reuse the result"))


def describe_flags(shown: Iterable[flags.Flag]) -> str:
    """Help lines. A flag's help may start with the name of its value, as in `N: threads to use`."""
    lines = []
    for flag in shown:
        own = flag.help.partition(";\n")[0]  # absl adds a line to a flag that may be repeated
        value, text = re.fullmatch(r"(?:<?(\S+?)>?: )?(.*)", own, re.DOTALL).groups()  # type: ignore[union-attr]
        name = f"-{flag.short_name}, " * bool(flag.short_name) + f"--{flag.name.replace('_', '-')}"
        start = f"  {name + (f'={value}' if value else ''):<26} "
        lines.append(textwrap.fill(text, 100, initial_indent=start, subsequent_indent=" " * 29))
    return "\n".join(lines)


@contextmanager
def progress_bar(label: str, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the fraction done. It draws only on a terminal."""
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
    with tqdm(
        total=1.0, desc=label, bar_format=layout, leave=False, delay=0.5, smoothing=0, miniters=0
    ) as bar:
        yield lambda fraction: bar.update(max(0.0, min(fraction, 0.999) - bar.n))
