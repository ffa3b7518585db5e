import ast
import gc

from prefect_ensemble._compat.python import parse


def test_nothing_else_can_parse_halfway_through():
    def parse_too(phase, details):
        ast.parse("1")

    text = "x = [[1, 2], (3, 4)]\n" * 2000
    was_enabled = gc.isenabled()
    gc.enable()
    gc.callbacks.append(parse_too)
    try:
        assert len(parse(text).body) == 2000
        assert gc.isenabled()
    finally:
        gc.callbacks.remove(parse_too)
        if not was_enabled:
            gc.disable()
