"""A tool's arguments as a pydantic model: their JSON schema, and what to say when a call breaks it."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from wavelens.runtime.errors import SchemaError
from wavelens.runtime.replies import Json

_JSON_TYPES = {
    "string": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    **dict.fromkeys(("list", "tuple"), "array"),
    **dict.fromkeys(("dict", "model", "dataclass"), "object"),
}


class _CompactSchema(GenerateJsonSchema):
    """Every listed byte costs a model context, so titles, `or null` and a default of false are left out."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        listed = super().default_schema(schema)
        if listed.get("default") is None or listed["default"] is False:
            listed.pop("default", None)
        return listed


class Arguments:
    def __init__(self, function: Callable[..., Any], *, is_snake_case: bool) -> None:
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in list(inspect.signature(function).parameters.items())[1:]:
            default = ... if parameter.default is parameter.empty else parameter.default
            kind, *constraints, description = get_args(hints[name])
            fields[name] = (Annotated[kind, *constraints, Field(description=description or None)], default)
        config = ConfigDict(extra="forbid", strict=True, alias_generator=None if is_snake_case else to_camel)
        self._model = create_model(function.__name__, __config__=config, **fields)
        schema = self._model.model_json_schema(schema_generator=_CompactSchema)
        self.schema: Json = _inlined(schema, schema.pop("$defs", {}))
        del self.schema["title"]

    def check(self, arguments: object, *, names_all: bool) -> dict[str, Any]:
        """The function's keyword arguments. Null stands for an argument left out."""
        if not isinstance(arguments, Mapping):
            raise SchemaError("arguments must be an object.")
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            # As JSON, because strict checking would want Python's own types for nested objects.
            return dict(self._model.model_validate_json(json.dumps(given)))
        except ValidationError as error:
            takes = ", ".join(self.schema["properties"]) or "no arguments"
            listed = f" {self._model.__name__} takes {takes}." if names_all else ""
            raise SchemaError(f"{_fault(error.errors()[0])}.{listed}") from None


def _fault(error: Mapping[str, Any]) -> str:
    """Starts with rocprof studio's words. It never quotes a value, which may be a secret."""
    name = ".".join(map(str, error["loc"]))[:100] or "arguments"
    kind = error["type"]
    if kind in ("too_short", "too_long") or (kind == "missing" and isinstance(error["loc"][-1], int)):
        return f"Argument array length is out of bounds: {name}"
    if kind == "missing":
        return f'Missing argument "{name}"'
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"Unknown argument {name}"
    if expected := _JSON_TYPES.get(kind.removesuffix("_type")):
        return f'Argument type mismatch: expected "{expected}" for {name}'
    return f"Argument is outside its supported values: {name}: {error['msg']}"


def _inlined(schema: Any, definitions: Json) -> Any:
    """Several clients do not follow `$ref`."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
        del schema["$ref"]
        schema.pop("title", None)
    return {key: _inlined(value, definitions) for key, value in schema.items()}
