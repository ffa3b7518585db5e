"""The key of machine code follows what is taken from libraries."""

import importlib
import os
import sys

import pytest

from prefect_ensemble.model.machine_code import sources
from tests.support import write

PREAMBLE = "import numba\nfrom numba.extending import overload, register_jitable\nK = {}\n"


@pytest.fixture
def key(tmp_path, monkeypatch):
    """The key of a function that uses a library, as that is installed with some text."""
    (installed := tmp_path / "site-packages").mkdir()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(installed)

    def key(text, expression, installed_at=0):
        os.utime(write(installed, hydraulics_py=text), (installed_at, installed_at))
        importlib.invalidate_caches()
        library = importlib.import_module("hydraulics")
        space = {"hydraulics": library, "renamed": vars(library).get("rate")}
        try:
            return sources.Sources([eval(f"lambda: {expression}", space)]).digest
        finally:
            del sys.modules["hydraulics"]

    return key


@pytest.mark.parametrize(
    ("definition", "expression"),
    [
        ("", "hydraulics.K"),
        ("@numba.njit\ndef rate(): return K", "hydraulics.rate()"),
        ("@numba.vectorize\ndef rate(x): return K * x", "renamed(1.0)"),
        ("@register_jitable\ndef rate(): return K", "renamed()"),
        ("def rate(): ...\n@overload(rate)\ndef typed(): return lambda: K", "hydraulics.rate()"),
    ],
)
def test_the_key_follows_a_librarys_constants_and_code(key, definition, expression):
    first, again, other = (key(PREAMBLE.format(k) + definition, expression) for k in (1, 1, 2))
    assert first == again != other


def test_the_key_follows_an_upgrade_of_what_cannot_be_described(key):
    assert key("def rate(): ...", "renamed()", 1) != key("def rate(): ...", "renamed()", 2)
