-- A session store of format 1. It must keep opening, so never change this file.
CREATE TABLE acpgen_entries (
    session_id TEXT NOT NULL,
    position BIGINT NOT NULL,
    idempotency_key BLOB,
    body BLOB NOT NULL,
    PRIMARY KEY (session_id, position)
);
CREATE INDEX acpgen_entries_by_key ON acpgen_entries (session_id, idempotency_key, position) WHERE idempotency_key IS NOT NULL;
CREATE TABLE acpgen_format (
    version INTEGER NOT NULL
);
CREATE TABLE acpgen_sessions (
    id TEXT NOT NULL,
    owner TEXT,
    writer TEXT NOT NULL,
    cwd TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    length BIGINT NOT NULL,
    title TEXT,
    user_title TEXT,
    details BLOB NOT NULL,
    state BLOB,
    PRIMARY KEY (id)
);
CREATE INDEX acpgen_sessions_by_owner ON acpgen_sessions (owner, updated_at, id);
INSERT INTO acpgen_format VALUES (1);
INSERT INTO acpgen_sessions VALUES ('0123456789abcdef0123456789abcdef', 'first', 'w', '/project', 1798761600000000, 5, 'one', NULL, CAST('{"additional_directories":[],"config":{},"permissions":{}}' AS BLOB), CAST('{"prompts":["one"]}' AS BLOB));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 0, CAST('a' AS BLOB), CAST('{"sessionUpdate":"user_message","messageId":"u","content":[{"type":"text","text":"one"}]}' AS BLOB));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 1, NULL, CAST('say m
turn 1' AS BLOB));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 2, NULL, CAST('{"sessionUpdate":"tool_call_update","toolCallId":"t","title":"Edit","kind":"edit","status":"pending"}' AS BLOB));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 3, NULL, CAST('{"sessionUpdate":"_acpgen/edit","tool_call_id":"t","path":"/project/a.txt","old":"old\n","new":"new\n"}' AS BLOB));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 4, NULL, CAST('{"sessionUpdate":"tool_call_update","toolCallId":"t","status":"completed"}' AS BLOB));
