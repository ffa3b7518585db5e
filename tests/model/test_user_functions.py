import sys
from pathlib import Path

import pytest

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.user_functions import ReaderError, call_reader, imported_function


def test_a_reader_is_called_with_an_absolute_path():
    assert call_reader(lambda path: path, Path("heads.bin")) == Path.cwd() / "heads.bin"


def test_a_readers_error_shows_its_own_line_and_none_of_ours():
    def heads(path):
        return {}["layer"]

    with pytest.raises(ReaderError) as caught:
        call_reader(heads, Path("heads.bin"))
    message = str(caught.value)
    assert message.startswith("the reader heads failed on heads.bin: KeyError: 'layer'")
    assert 'return {}["layer"]' in message
    assert message.count('File "') == 1
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("reader", "words"), [(lambda path: None, "returned None"), (sys.exit, "SystemExit")]
)
def test_a_reader_that_gives_nothing_is_refused(reader, words):
    with pytest.raises(ReaderError, match=words):
        call_reader(reader, Path("heads.bin"))


def test_a_function_meets_the_files_beside_it_as_they_are_now(tmp_path):
    (tmp_path / "own.py").write_text("def f():\n    import own_scale\n    return own_scale.BY\n")
    for scale in (2, 30):
        (tmp_path / "own_scale.py").write_text(f"BY = {scale}\n")
        with imported_function("own.py:f", tmp_path) as (function, code):
            assert function() == scale
            assert "own_scale" in code.modules
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize(
    ("reference", "words"),
    [("own.py", "file.py:function"), ("other.py:f", "no file"), ("own.py:ff", "Did you mean 'f'")],
)
def test_a_wrong_reference_is_refused(tmp_path, reference, words):
    (tmp_path / "own.py").write_text("def f(): ...\n")
    with pytest.raises(InputError, match=words), imported_function(reference, tmp_path):
        pass
