"""A schema with just enough of ACP to generate from, and ways to add to it."""

TEXT = {"type": "string"}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def record(properties=(), required=(), **more):
    return {"type": "object", "properties": dict(properties), "required": list(required), **more}


def variant(key, tag, name):
    return record({key: {"type": "string", "const": tag}}, [key], allOf=[ref(name)])


def method(wire, side, stem, params, result=None):
    marks = {"x-method": wire, "x-side": side}
    if result is None:
        return {f"{stem}Notification": params | marks}
    return {f"{stem}Request": params | marks, f"{stem}Response": result | marks}


def small(*more):
    version = record({"protocolVersion": {"type": "integer"}}, ["protocolVersion"])
    definitions = {
        **method("initialize", "agent", "Initialize", version, version),
        **method("shape/draw", "client", "Draw", record({"shape": ref("Shape"), "label": TEXT}, ["shape"])),
        "Shape": {"oneOf": [variant("type", "dot", "Dot"), variant("type", "line", "Line")]},
        "Dot": record({"colour": ref("Colour")}),
        "Line": record({"length": {"type": "integer", "minimum": 1}}, ["length"]),
        "Colour": {"enum": ["red", "blue"]},
    }
    for each in more:
        definitions |= each
    return {"$defs": definitions}
