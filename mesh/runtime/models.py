"""Users' pydantic models and dataclasses, to and from JSON."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from mesh.errors import InvalidData
from mesh.jsondata import Object, copy_object, require_finite


def plain_data(value: Any, what: str) -> Object:
    """A dict, a model or nothing from user code, as checked JSON."""
    if type(value) is not dict:
        if value is None:
            return {}
        if isinstance(value, BaseModel) or (
            dataclasses.is_dataclass(value) and not isinstance(value, type)
        ):
            value = _dump(value, what)
    return copy_object(value, what)


def _dump(model: Any, what: str) -> Any:
    try:
        dump: Callable[..., Any] = (
            model.model_dump
            if isinstance(model, BaseModel)
            else partial(_adapter(type(model)).dump_python, model)
        )
        plain, json = dump(), dump(mode="json", by_alias=True)
    except Exception as error:
        raise InvalidData(f"{what} is not JSON: {error}") from None
    # In JSON mode pydantic may write NaN as null.
    require_finite(plain, what)
    return json


_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(TypeAdapter)


def describe(error: ValidationError) -> str:
    # Pydantic's own text quotes the data, which may be private.
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'the data'}: {each['msg']}"
        for each in error.errors()[:5]
    )
