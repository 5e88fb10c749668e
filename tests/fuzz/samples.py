"""Records as each agent program writes them, with the fields that gtd reads."""

import json
import time

_SOON = int(time.time()) + 3600


def loaded(line):
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _hook(name, **fields):
    where = {"session_id": "s1", "transcript_path": "<home>/projects/shop/s1.jsonl"}
    return {"hook_event_name": name, **where, **fields}


_CALL = {"tool_use_id": "t1", "tool_name": "Bash", "tool_input": {"command": "make"}}
CLAUDE_HOOKS = [
    _hook("SessionStart"),
    _hook("UserPromptSubmit", prompt="Write the cart"),
    *(_hook(name, **_CALL) for name in ("PreToolUse", "PostToolUse", "PostToolUseFailure")),
    _hook("PreToolUse", agent_id="a1", **_CALL),
    _hook("PermissionRequest", **_CALL),
    _hook("PostToolBatch", tool_calls=[_CALL]),
    _hook("Stop", background_tasks=[{"type": "agent"}]),
    _hook("StopFailure", error="rate_limit", last_assistant_message="API Error: 429"),
]
_STATUS = {"sessionId": "s1", "cwd": "/work", "startedAt": 1}
CLAUDE_STATUSES = [
    _STATUS | {"status": "idle"},
    _STATUS | {"status": "waiting", "waitingFor": "dialog open"},
]
CLAUDE_STATUS_LINE = {"rate_limits": {"five_hour": {"used_percentage": 42, "resets_at": _SOON}}}
_USAGE = {
    "input_tokens": 10,
    "output_tokens": 20,
    "cache_creation_input_tokens": 5,
    "speed": "fast",
    "cache_creation": {"ephemeral_1h_input_tokens": 5},
    "server_tool_use": {"web_search_requests": 1},
}
_WHEN = {"timestamp": "2027-01-02T13:00:00Z"}
_BLOCKS = [{"type": "text", "text": "Done"}, {"type": "tool_use", "name": "Bash", "input": {}}]
CLAUDE_TRANSCRIPT = [
    *(
        {"type": "assistant", "requestedModel": "sonnet", **_WHEN}
        | {"message": {"id": "m<n>", "model": model, "usage": _USAGE, "content": _BLOCKS}}
        for model in ("claude-sonnet-4-5", "model-<n>")
    ),
    {"type": "assistant", "isApiErrorMessage": True, "quotaLimits": {"resetsAt": _SOON}},
    {"type": "user", **_WHEN, "message": {"content": [{"type": "tool_result", "content": "ok"}]}},
    {"type": "system", "compactMetadata": {"preTokens": 1000}},
    {"type": "api-request-route", "credential": "login"},
    {"type": "cost-state", "modelUsage": {"claude-sonnet-4-5": {"costUSD": 0.5}}},
]

DRIVER_FACTS = {
    "format": 1,
    "turn": "failed",
    "progress": 3,
    "session": "s1",
    "tool": "shell: make",
    "error": "limit",
    "error_text": "Too many",
    "resets_at": _SOON,
    "errors": 1,
    "calls": [{"day": "2027-01-02", "model": "gpt-5", "tokens": [1, 2, 3, 4], "requests": 1}],
    "windows": [{"name": "weekly", "used": 5, "resets_at": _SOON, "heard_at": 1}],
}
DRIVER_ENTRY = {"format": 1, "time": 1, "kind": "text", "text": "Done"}

CODEX_START = {"type": "thread.started", "thread_id": "s1"}
_CODEX_USAGE = {"input_tokens": 70, "cached_input_tokens": 5, "output_tokens": 7}
_CODEX_ITEMS = [
    {"type": "command_execution", "command": "sh -c make", "aggregated_output": "ok"},
    {"type": "file_change", "changes": [{"path": "a.py"}], "status": "failed"},
    {
        "type": "mcp_tool_call",
        "server": "a",
        "tool": "b",
        "arguments": {},
        "error": {"message": ""},
    },
    {"type": "agent_message", "text": "Done"},
    {"type": "error", "message": "A warning"},
]
CODEX_EVENTS = [
    *({"type": "item.completed", "item": {"id": "i1", **item}} for item in _CODEX_ITEMS),
    {"type": "item.started", "item": {"id": "i1", **_CODEX_ITEMS[0]}},
]
CODEX_ENDS = (
    {"type": "turn.completed", "usage": _CODEX_USAGE},
    {"type": "turn.failed", "error": {"message": "usage limit. Try again at 2:22 PM."}},
    {"type": "error", "message": "Reconnecting... waiting for network"},
)
_WINDOW = {"used_percent": 100, "window_minutes": 300, "resets_at": _SOON}
CODEX_SESSION_FILE = [
    {"type": "token_usage_record", "payload": {"usage": _CODEX_USAGE, "model": "gpt-5"}},
    {"type": "event_msg", "payload": {"type": "token_count", "rate_limits": {"primary": _WINDOW}}},
    {"type": "task_complete", "payload": {"error": {"codex_error_info": "unauthorized"}}},
]

_RPC = {"jsonrpc": "2.0"}
ACP_HELLO = _RPC | {"id": 0, "result": {"protocolVersion": 1, "agentCapabilities": {}}}
ACP_SESSION = _RPC | {"id": 1, "result": {"sessionId": "s1"}}
_TEXT = {"type": "text", "text": "Done"}
_TOOL = {"toolCallId": "t1", "title": "make", "kind": "execute", "rawInput": {"command": "make"}}
_UPDATES = [
    {"sessionUpdate": "agent_message_chunk", "content": _TEXT},
    {"sessionUpdate": "agent_thought_chunk", "content": _TEXT},
    {"sessionUpdate": "tool_call", "status": "in_progress", **_TOOL},
    {"sessionUpdate": "tool_call_update", "toolCallId": "t1", "status": "failed"}
    | {"content": [{"type": "content", "content": _TEXT}], "locations": [{"path": "a.py"}]},
    {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cumulativeUsage": {"totalTokens": 9}}
    | {"cost": {"amount": 0.5, "currency": "USD"}},
]
_ASKED = {"toolCall": _TOOL, "options": [{"optionId": "y", "name": "Yes", "kind": "allow_once"}]}
ACP_UPDATES = [
    *(
        _RPC | {"method": "session/update", "params": {"sessionId": "s1", "update": u}}
        for u in _UPDATES
    ),
    _RPC
    | {"id": 9, "method": "session/request_permission", "params": {"sessionId": "s1", **_ASKED}},
]
ACP_ENDS = (
    _RPC | {"id": 2, "result": {"stopReason": "end_turn"}},
    _RPC
    | {"id": 2, "error": {"code": 429, "message": "retry in 5s", "data": {"details": "quota"}}},
)
GEMINI_CHAT = {
    "id": "m1",
    "model": "gemini-2.5-pro",
    "tokens": {"input": 9, "cached": 2, "output": 3},
}

_STEP = {"type": "step-finish", "id": "p1", "sessionID": "s1", "cost": 0.5}
_STEP["tokens"] = {"input": 1, "output": 2, "reasoning": 3, "cache": {"read": 4, "write": 5}}
_RETRY = {"type": "retry", "message": "quota", "attempt": 5, "next": _SOON * 1000}
_ERROR = {"name": "APIError", "data": {"message": "Overloaded", "statusCode": 529}}
_PERMISSION = {"id": "q1", "permission": "edit", "patterns": ["a.py"], "metadata": {}}
OPENCODE_EVENTS = [
    {"type": kind, "properties": {"sessionID": "s1", **said}}
    for kind, said in [
        ("message.updated", {"info": {"role": "assistant", "sessionID": "s1", "modelID": "gpt-5"}}),
        ("message.part.updated", {"part": _STEP}),
        ("session.status", {"status": _RETRY | {"attempt": 1, "next": 0}}),
        ("session.status", {"status": _RETRY}),
        ("session.error", {"error": _ERROR}),
        ("permission.asked", _PERMISSION | {"sessionID": "s2"}),
    ]
]
