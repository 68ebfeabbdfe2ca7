import os
import sys
from typing import NamedTuple

import pytest
from stream import damage

from hybridinr_jax.commands import codec, terminal


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line of a failure."""
        assert self.status != 0
        assert self.err.startswith("error: ") and self.err.count("\n") == 1 and "internal" not in self.err
        return self.err


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `hybridinr ARGUMENTS` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(terminal, "explain_compilation", lambda: None)
    monkeypatch.setattr(terminal, "_set_up_process", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hybridinr", *map(str, arguments)])
        codec.FLAGS.unparse_flags()
        with pytest.raises(SystemExit) as exit:
            terminal.launch(codec.main, codec.usage, codec.FLAGS)
        return Ran(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def subject(tmp_path_factory):
    return damage.Subject(tmp_path_factory.mktemp("subject"))
