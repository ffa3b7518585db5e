"""One file gives one text, whichever part of the product reads it."""

import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph import open_graph
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, read_file
from tests.study.inputs.opening import column, declared, numbers


def as_forcing(path, **options):
    return column(path, "target", numbers(stop=2), declared(str), **options).read({}, 0, 2).tolist()


def as_result(path, **options):
    return read_file(path, ResultFormat.of(options))["target"].value.tolist()


def as_graph(path, **options):
    graph = open_graph(path, directed=True, **options)
    return graph.node_features("original_id", graph.edges()[1]).tolist()


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_ENSEMBLE_GRAPH_CACHE", str(tmp_path / "cache"))

    def write(names, encoding):
        path = tmp_path / "table.csv"
        path.write_text("time,source,target\n0,a,{}\n1,b,{}\n".format(*names), encoding)
        return path

    return write


@pytest.mark.parametrize("read", [as_forcing, as_result, as_graph])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_usual_encodings_need_no_option(save, read, encoding):
    assert read(save(["Zürich", "Genève"], encoding)) == ["Zürich", "Genève"]


@pytest.mark.parametrize("symbol", ["ΔT", "θ", "€", "σ²", "\N{MINUS SIGN}x"])
def test_a_lone_symbol_in_utf_8(save, symbol):
    assert as_result(save(["plain", symbol], "utf-8")) == ["plain", symbol]


@pytest.mark.parametrize("read", [as_forcing, as_result, as_graph])
def test_another_encoding_is_asked_for(save, read):
    path = save(["Москва", "Казань"], "cp1251")
    with pytest.raises((InputError, ValueError), match="give its encoding"):
        read(path)
    with pytest.raises((InputError, ValueError), match="not text in the encoding 'utf-8'"):
        read(path, encoding="utf-8")
    assert read(path, encoding="cp1251") == ["Москва", "Казань"]
