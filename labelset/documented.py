"""Bases whose fields' docstrings become their descriptions in the API's schema.

Finding a docstring means reading the source, which would add a fifth to a first prediction's time.
So the modules that a prediction needs describe their fields with `Field`, and avoid this one.
"""

from pydantic import BaseModel, Field

from labelset.validation import Strict

OMIT_NONE = Field(exclude_if=lambda value: value is None)


class Documented(
    BaseModel, use_attribute_docstrings=True, serialize_by_alias=True, defer_build=True
):
    pass


class DocumentedRequest(Strict, use_attribute_docstrings=True):
    pass
