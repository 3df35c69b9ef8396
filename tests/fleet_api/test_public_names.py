"""What `import fleet_api` offers."""

import inspect
import typing

from pydantic import BaseModel

import fleet_api


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)


def test_every_model_that_the_client_takes_or_returns_is_public():
    methods = [each for name, each in inspect.getmembers(fleet_api.Client, inspect.isroutine) if name[0] != "_"]
    models = {model for each in methods for hint in typing.get_type_hints(each).values() for model in models_in(hint)}
    public = {getattr(fleet_api, name) for name in fleet_api.__all__}

    assert {"PlacementSpec", "Event", "Removal"} <= {model.__name__ for model in models}
    assert sorted(model.__name__ for model in models - public) == []


def test_a_name_that_is_not_public_is_not_offered():
    assert not hasattr(fleet_api, "RollbackRequest")
