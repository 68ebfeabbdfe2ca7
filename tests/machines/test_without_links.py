"""A clone as Git makes it on Windows, where a link is a small file that holds its target."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from hybridinr_jax.kernels.jit import source_hash

ROOT = Path(__file__).parents[2]
OUTSIDE = "kernels", "configs"
CODE = """
from hybridinr_jax.configs import presets
from hybridinr_jax.kernels import jit
print(presets.__file__, jit.__file__, jit.source_hash("signals.values.walk"), sep="\\n")
"""


def test_it_finds_every_module_and_all_that_decides_compiled_code(tmp_path):
    for folder in "hybridinr_jax", *OUTSIDE:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns(*OUTSIDE, "*.pyc"))
    for name in OUTSIDE:
        (tmp_path / "hybridinr_jax" / name).write_text(f"../{name}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-P", "-c", CODE], env=environment, text=True)
    assert lines.splitlines() == [
        str(tmp_path / "configs" / "presets.py"),
        str(tmp_path / "kernels" / "jit.py"),
        source_hash("signals.values.walk"),
    ]
