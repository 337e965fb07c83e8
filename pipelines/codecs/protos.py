"""This module builds protocol buffer classes at run time, so that no generated code pins protobuf's version."""

from importlib import import_module
from typing import Any

from rlprep.errors import require
from rlprep.pipelines.codecs.damage import DamageError


def message_types(extra: str, **messages: dict[int, str]) -> dict[str, Any]:
    """Return a class for each message, whose fields are given as in a .proto file: `{1: "repeated float value"}`."""
    descriptors = require("google.protobuf.descriptor_pb2", extra)
    from google.protobuf import descriptor_pool, message_factory

    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name=f"{extra}.proto", package=extra, syntax="proto3")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            field = message.field.add(name=name, number=number)
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{extra}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"{extra}.{name}"] for name in messages}


def parse(message_type: Any, record: bytes) -> Any:
    try:
        return message_type.FromString(record)
    except import_module("google.protobuf.message").DecodeError as error:  # evaluated only on a failure
        raise DamageError(error) from None
