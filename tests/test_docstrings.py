"""Every public name explains its arguments, and has an example that prints what it says."""

import doctest
import importlib
import inspect
import pydoc
import re
import sys
import types

import pytest

import prefect_ensemble.flows
from prefect_ensemble import EnsembleError, Study
from tests.test_public_names import PUBLIC

NAMES = [f"{home}.{name}" for home in PUBLIC for name in importlib.import_module(home).__all__]
# Users never call these themselves.
NOT_CALLED = {"Context", "Graph", "JobError", "JobState", "Process"}
SLOW = re.compile(
    r"\.(flows|tasks|blocks|jobs|BmiModel|calibrate|sensitivity|posterior|to_arviz)\b"
)


def members_of(kind):
    """The methods and properties that we define, and have not marked as private."""
    ours = [each for each in kind.__mro__ if each.__module__.startswith("prefect_ensemble")]
    theirs = {name for each in kind.__mro__ if each not in ours for name in vars(each)}
    for name in dict.fromkeys(name for each in ours for name in vars(each)):
        member = inspect.getattr_static(kind, name)
        is_code = isinstance(member, types.FunctionType | classmethod | property)
        if is_code and name not in theirs and not name.startswith(("_", "model_")):
            member = getattr(kind, name)
            if ":meta private:" not in (inspect.getdoc(member) or ""):
                yield name, member


def documented(path):
    """A public name and its members, by name."""
    home, _, name = path.rpartition(".")
    target = getattr(importlib.import_module(home), name)
    return {name: target, **dict(members_of(target) if inspect.isclass(target) else ())}


def arguments_of(target):
    if inspect.isclass(target) and target.__init__ is EnsembleError.__init__:
        return set()  # only the package raises these
    if fields := getattr(target, "model_fields", None):
        return set(fields)
    # Users catch errors, and do not make them.
    if inspect.isclass(target) and (
        not inspect.isfunction(target.__init__) or target.__init__ is EnsembleError.__init__
    ):
        return set(getattr(target, "_fields", ()))
    return inspect.signature(target).parameters.keys() - {"self"} if callable(target) else set()


@pytest.mark.parametrize("path", NAMES)
def test_a_docstring_has_each_argument_and_an_example(path):
    for name, target in documented(path).items():
        text = inspect.cleandoc(target.__doc__ or "")
        assert text, name
        if not isinstance(target, property):
            assert re.search(r"^Example:\n.*>>> ", text, re.DOTALL | re.MULTILINE), name
        if name not in NOT_CALLED:
            listed = re.search(r"^(?:Args|Attributes):\n(.*?)\n\n", text, re.DOTALL | re.MULTILINE)
            described = re.findall(r"^    \**(\w+): \S", listed[1] if listed else "", re.MULTILINE)
            assert set(described) == arguments_of(target), name


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.slow] * bool(SLOW.search(path))) for path in NAMES],
)
def test_the_examples_run(path, private_jobs, tmp_path, monkeypatch, request):
    if re.search(r"\.(flows|tasks|blocks)\.", path):
        request.getfixturevalue("prefect_api")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "__main__", session := types.ModuleType("__main__"))
    text = "\n\n".join(inspect.cleandoc(each.__doc__) for each in documented(path).values())
    examples = doctest.DocTestParser().get_doctest(text, {}, path, None, 0)
    examples.globs, report = vars(session), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(examples, out=report.append).failed, "".join(report)


def test_the_help_of_a_study_has_its_keys_and_methods_and_no_machinery():
    shown = pydoc.render_doc(Study, renderer=pydoc.plaintext)
    assert [key for key in Study.model_fields if f"    {key}: " not in shown] == []
    assert sorted(dir(Study)) == ["file", "folder", "from_file", "locate", "name", "replace"]
    assert "from_file(path" in shown
    assert not re.search("Validator|Annotated|model_dump|__pydantic", shown)


def test_prefect_is_given_prose_and_no_example():
    flows = prefect_ensemble.flows
    for flow in (flows.run_ensemble, flows.calibrate, flows.load_graph):
        assert flow.description.startswith(flow.__doc__.partition("\n")[0])
        assert not re.search("Args:|>>>", flow.description)
        assert all(field["description"] for field in flow.parameters.properties.values())
    assert ">>>" not in flows.run_ensemble.parameters.model_dump_json()
    for block in (prefect_ensemble.blocks.EnsembleStore, prefect_ensemble.blocks.EnsembleCluster):
        assert ">>>" not in block.get_code_example() + str(block.model_json_schema())
