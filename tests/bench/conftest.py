import sys
from types import SimpleNamespace

import pytest

from hybridinr_jax.bench.sets import hills, write_ply
from hybridinr_jax.commands import bench, terminal


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `hybridinr-bench ARGUMENTS` in this process, beside a folder `data` with one short sequence."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal, "_set_up_process", lambda: None)
    (tmp_path / "data/hills").mkdir(parents=True)
    for seed in 1, 2:
        write_ply(tmp_path / f"data/hills/{seed}.ply", hills(900, seed))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["hybridinr-bench", *line.split()])
        bench.FLAGS.unparse_flags()
        with pytest.raises(SystemExit) as exit:
            bench.run()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    return run


@pytest.fixture
def tmc3(tmp_path):
    """Takes G-PCC's paths, and only copies the file."""
    path = tmp_path / "tmc3"
    path.write_text(
        "#!/bin/sh\nfor flag; do case $flag in *Path=*) from=$to; to=${flag#*=};; esac; done\n"
        'cp "$from" "$to"\n'
    )
    path.chmod(0o755)
    return path
