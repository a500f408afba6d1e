-- A session store of format 1. It must keep opening, so never change this file.
CREATE TABLE acpgen_entries (
    session_id TEXT NOT NULL,
    position BIGINT NOT NULL,
    idempotency_key BYTEA,
    body BYTEA NOT NULL,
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
    details BYTEA NOT NULL,
    state BYTEA,
    PRIMARY KEY (id)
);
CREATE INDEX acpgen_sessions_by_owner ON acpgen_sessions (owner, updated_at, id);
INSERT INTO acpgen_format VALUES (1);
INSERT INTO acpgen_sessions VALUES ('0123456789abcdef0123456789abcdef', 'first', 'w', '/project', 1798761600000000, 5, 'one', NULL, convert_to('{"additional_directories":[],"config":{},"permissions":{}}', 'UTF8'), convert_to('{"prompts":["one"]}', 'UTF8'));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 0, convert_to('a', 'UTF8'), convert_to('{"sessionUpdate":"user_message","messageId":"u","content":[{"type":"text","text":"one"}]}', 'UTF8'));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 1, NULL, convert_to('say m
turn 1', 'UTF8'));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 2, NULL, convert_to('{"sessionUpdate":"tool_call_update","toolCallId":"t","title":"Edit","kind":"edit","status":"pending"}', 'UTF8'));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 3, NULL, convert_to('{"sessionUpdate":"_acpgen/edit","tool_call_id":"t","path":"/project/a.txt","old":"old\n","new":"new\n"}', 'UTF8'));
INSERT INTO acpgen_entries VALUES ('0123456789abcdef0123456789abcdef', 4, NULL, convert_to('{"sessionUpdate":"tool_call_update","toolCallId":"t","status":"completed"}', 'UTF8'));
