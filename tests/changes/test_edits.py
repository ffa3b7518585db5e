"""However a model is edited, its store is either refused or equal to a fresh run."""

import random

import pytest

from prefect_ensemble import InputError
from tests.changes.support import late

# Where a number can be kept: the model's preamble, the expression that gives it, and other files.
# @ stands for a name of its own, and # for the number.
PLACES = [
    ("", "#", {}),
    ("@ = #", "@", {}),
    ("@ = {'a': [0, #]}", "@['a'][1]", {}),
    ("@ = np.full(50, #)", "@[7]", {}),
    ("def @(k=#): return k", "@()", {}),
    ("@ = (lambda k: lambda: k)(#)", "@()", {}),
    ("class @:\n k = #", "@.k", {}),
    ("def @(): return @.k\n@.k = #", "@()", {}),
    ("@ = functools.partial(max, #)", "@(0)", {}),
    ("class @(enum.Enum):\n A = #", "@.A.value", {}),
    ("import @", "@.K", {"@_py": "K = #"}),
    ("from @ import f as @", "@()", {"@_py": "def f(): return #"}),
    ("", "importlib.import_module('@').K", {"@_py": "K = #"}),
    ("@ = float(np.loadtxt('@.txt'))", "@", {"@_txt": "#"}),
    ("", "float((HERE / '@.txt').read_text())", {"@_txt": "#"}),
    ("import json", "json.loads(Path('@.json').read_bytes())['k']", {"@_json": '{"k": #}'}),
]
# Python's audit events tell nothing of these.
UNSEEN = [
    ("", "float(os.environ['@'])", {}),
    ("@ = float(os.environ['@'])", "@", {}),
    ("", "float(os.popen('cat @.dat').read())", {"@_dat": "#"}),
]
TIMES = ["{}", late("{}"), "({}) if self.r == 2 else 0"]


class Generated:
    def __init__(self, rng, project, monkeypatch):
        self.project, self.monkeypatch = project, monkeypatch
        self.terms = [(rng.choice(PLACES), rng.choice(TIMES)) for _ in range(3)]
        self.terms.append((rng.choice(UNSEEN), rng.choice(TIMES)))
        self.numbers, self.remark = [1.0] * len(self.terms), ""
        self.noise = rng.choice(["0", "ctx.rng.random()", "np.random.rand()", "random.random()"])
        self.form = rng.choice(["file", "script", "module"])

    def load(self):
        tops, rates, files = [self.remark], [self.noise], {}
        for n, ((top, rate, others), when) in enumerate(self.terms):

            def fill(text, n=n):
                return text.replace("@", f"term{n}").replace("#", str(self.numbers[n]))

            tops.append(fill(top))
            rates.append(f"({when.format(fill(rate))})")
            files |= {fill(name): fill(text) for name, text in others.items()}
            self.monkeypatch.setenv(f"term{n}", str(self.numbers[n]))
        self.project.write(" + ".join(rates), top="\n".join(tops), **files)
        self.project.forget()
        if self.form == "file":
            return None
        return self.project.as_script() if self.form == "script" else self.project.as_module().M


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_store_is_refused_or_equal_to_a_fresh_run(project, monkeypatch, seed):
    rng = random.Random(seed)
    model, keys = Generated(rng, project, monkeypatch), {"stop": 5, "r": [1, 2]}
    project.run(model.load(), **keys)
    for edit in range(4):
        stored, position = list(model.numbers), rng.randrange(len(model.numbers))
        model.numbers[position] += rng.choice([0, 0, 1e-6, 1, 1])
        model.remark = f"# edit {edit}\n" * edit
        keys = rng.choice([keys, keys | {"stop": 6 + edit}, keys | {"r": [*keys["r"], 3 + edit]}])
        try:
            served = project.run(model.load(), **keys)
        except InputError:
            assert model.numbers != stored, "only comments have changed"
            model.numbers = stored
            served = project.run(model.load(), **keys)
        assert served == project.fresh(model.load(), **keys)
