"""Holds documents to the published JSON Schemas."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

FOLDER = Path(__file__).resolve().parents[2] / "schemas"


def _closed(schema):
    """The schemas allow members that a later release may add. Ours must all be described."""
    return {"additionalProperties": False, **schema} if "properties" in schema else schema


def format_of(document):
    return document.get("format", "memplan.rules")


def validate(document):
    name = format_of(document).removeprefix("memplan.")
    schema = json.loads((FOLDER / f"{name}.schema.json").read_text(), object_hook=_closed)
    Draft202012Validator(schema).validate(document)
    return document
