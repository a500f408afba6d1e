"""Changes that a later release of the schema might make. Each function edits one version's schema in place."""

from tests.codegen.small import TEXT, method, record, ref, variant

OPTIONAL_TEXT = {"type": ["string", "null"]}


def _variants(root, union):
    node = root["$defs"][union]
    return node.get("oneOf") or node["anyOf"]


def _add_variant(root, union, key, tag, name, body, **marks):
    root["$defs"][name] = body
    variants = _variants(root, union)
    for each in variants:
        if "not" in each:
            each["not"]["anyOf"].append(record({key: {"type": "string", "const": tag}}, [key]))
    variants.insert(1, variant(key, tag, name) | marks)


def fields(root):
    definitions = root["$defs"]
    for name, member in [
        ("TextContent", "language"),
        ("ImageContent", "caption"),
        ("ToolCallLocation", "symbol"),
        ("ContentChunk", "speaker"),
        ("PlanEntry", "owner"),
        ("ToolCall", "progress"),
        ("ToolCallUpdate", "progress"),
        ("UsageUpdate", "window"),
        ("SessionInfoUpdate", "colour"),
    ]:
        if name in definitions:
            definitions[name]["properties"][member] = OPTIONAL_TEXT


def variants(root):
    _add_variant(root, "ContentBlock", "type", "video", "VideoContent", record({"uri": TEXT}, ["uri"]))
    _add_variant(root, "ToolCallContent", "type", "chart", "Chart", record({"title": TEXT}, ["title"]))


def enum_values(root):
    for name, value in [("ToolKind", "test"), ("PlanEntryStatus", "blocked")]:
        _variants(root, name).insert(0, {"type": "string", "const": value})


def update_kinds(root):
    has_effects = any("x-state" in each for each in _variants(root, "SessionUpdate"))
    effect = {"x-state": {"session": [{"action": "replace", "target": "mood"}]}} if has_effects else {}
    mood = record({"mood": TEXT}, ["mood"])
    _add_variant(root, "SessionUpdate", "sessionUpdate", "mood_update", "MoodUpdate", mood, **effect)


def methods(root):
    params = record({"sessionId": ref("SessionId"), "label": TEXT}, ["sessionId", "label"])
    root["$defs"] |= method("session/pin", "agent", "PinSession", params, record({"pinned": TEXT}, ["pinned"]))
    root["$defs"] |= method("editor/open", "client", "OpenEditor", params, record({"opened": TEXT}, ["opened"]))


def additions(root):
    for invent in (fields, variants, enum_values, update_kinds, methods):
        invent(root)


def members(root):
    """Additions to the objects that the toolkit builds itself, and variants with the names that a team would give."""
    definitions, number = root["$defs"], {"type": ["integer", "null"]}
    for names, member, kind in [
        ("TextContent", "tone", OPTIONAL_TEXT),
        ("ResourceLink", "etag", OPTIONAL_TEXT),
        ("ContentChunk AgentMessage", "loudness", number),
        ("ToolCallLocation", "column", number),
        ("ToolCall ToolCallUpdate", "attempt", number),
        ("PlanEntry", "minutes", number),
        ("UsageUpdate", "peak", number),
        ("AvailableCommand Command", "shortcut", OPTIONAL_TEXT),
        ("SessionConfigOption", "badge", OPTIONAL_TEXT),
        ("SessionConfigSelectOption", "price", number),
        ("PermissionOption", "hotkey", OPTIONAL_TEXT),
        ("RequestPermissionRequest", "risk", OPTIONAL_TEXT),
        ("PromptRequest", "urgency", OPTIONAL_TEXT),
        ("NewSessionRequest", "project", OPTIONAL_TEXT),
        ("NewSessionResponse", "region", OPTIONAL_TEXT),
        ("PromptResponse IdleStateUpdate", "seconds", number),
        ("SessionNotification UpdateSessionNotification", "sequence", number),
    ]:
        for name in names.split():
            if "properties" in definitions.get(name, ()):
                definitions[name]["properties"][member] = kind
    _add_variant(root, "ContentBlock", "type", "_acme/map", "MapContent", record({"place": TEXT}, ["place"]))
    _add_variant(root, "ToolCallContent", "type", "table", "Table", record({"rows": number}, ["rows"]))
    _add_variant(root, "SessionUpdate", "sessionUpdate", "_acme/gauge", "Gauge", record({"level": number}, ["level"]))


def renamed_value(name, old, new):
    def rename(root):
        next(each for each in _variants(root, name) if each.get("const") == old)["const"] = new

    return rename


def renamed(name, old, new):
    def rename(root):
        node = root["$defs"][name]
        node["properties"][new] = node["properties"].pop(old)
        node["required"] = [new if each == old else each for each in node.get("required", ())]

    return rename


def breaks(root):
    """Breaking changes to what a history may hold, and the toolkit does not name."""
    if "Icon" in root["$defs"]:
        renamed("Icon", "theme", "scheme")(root)
    root["$defs"]["PlanMarkdown"]["properties"]["flavour"] = TEXT
    root["$defs"]["PlanMarkdown"]["required"].append("flavour")
    del root["$defs"]["CompactionSummaryChunk"]
    kinds = _variants(root, "SessionUpdate")
    for listed in (kinds, *(each["not"]["anyOf"] for each in kinds if "not" in each)):
        listed[:] = [
            each for each in listed if each["properties"]["sessionUpdate"].get("const") != "compaction_summary_chunk"
        ]
