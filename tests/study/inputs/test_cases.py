import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.study.cases import read_cases
from prefect_ensemble.study.study import Study
from tests.study.inputs.opening import declared

PARAMETERS = {
    "rate": declared(float),
    "seed_bank": declared(int),
    "site": declared(str),
    "K": declared(float),
    "k": declared(float),
    "free": declared(None),
}


def cases(path, most_rows=10):
    read = read_cases(Study(model="sir", cases=path), PARAMETERS, most_rows)
    return {name: cells.tolist() for name, cells in read.values.items()}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Runs\n\n Rate [1/d]; SITE\n0,5;007\n1;NA\n", {"rate": [0.5, 1], "site": ["007", "NA"]}),
        ("rate\n1/d\n0,5\n1,25\n", {"rate": [0.5, 1.25]}),
        ("Seed bank\n9007199254740993\n", {"seed_bank": [2**53 + 1]}),
        ("k,K\n1,2\n", {"k": [1], "K": [2]}),
        (",rate\n0,1e-3\n1,1/4\n", {"rate": [0.001, 0.25]}),
        ("site\nsandy loam\n#3\nmean\n", {"site": ["sandy loam", "#3", "mean"]}),
        ("site,free\nrate,a\nk,b\n", {"site": ["rate", "k"], "free": ["a", "b"]}),
        ("rate,free\n1,2.5\n#2,3\n3,4\n", {"rate": [1, 3], "free": [2.5, 4]}),
        ("site,rate\na,1\nb,2\nTotal,3\n", {"site": ["a", "b"], "rate": [1, 2]}),
        ("site,rate\na,1\nb,2\nTotal,4\n", {"site": ["a", "b", "Total"], "rate": [1, 2, 4]}),
        ("rate,site\n1,m\n2,007\n", {"rate": [1, 2], "site": ["m", "007"]}),
        ("# by Jo, 2020\nrate;site\n1;a\n0,5;b\n", {"rate": [1, 0.5], "site": ["a", "b"]}),
        ('site,rate\n"a,\nb",1\n', {"site": ["a,\nb"], "rate": [1]}),
    ],
)
def test_columns_are_keyed_by_parameter(table, content, expected):
    assert cases(table(content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("raet,site\n1,a\n", "no parameter 'raet'. Did you mean 'rate'"),
        ("rate,site\n1,a\n\n2,\n", "line 4, column 'site' has no value"),
        ("rate,site\n1,a\nNA,b\n", "line 3, column 'rate' has no value"),
        ("rate,site\nO.1,a\n0.2,b\n0.3,c\n", "line 2, column 'rate': 'O.1' is not a number"),
        ("rate,Rate\n1,2\n", "two columns give 'rate'"),
        ("1,2\n3,4\n", "has no name"),
        ("rate\n" + "1\n" * 11, "more than 10 rows"),
    ],
)
def test_refusals(table, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        cases(table(content))


def test_too_many_rows_are_refused_before_any_is_parsed(table):
    with pytest.raises(InputError, match="more than 1,000 rows"):
        cases(table("rate,k\n1,2,3\n" + "1,2\n" * 2000), most_rows=1000)
