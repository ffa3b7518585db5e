from pydantic import BaseModel

from prefect_ensemble._compat.pydantic import ModelMetaclass


def test_the_metaclass_is_that_of_every_model():
    assert type(BaseModel) is ModelMetaclass
