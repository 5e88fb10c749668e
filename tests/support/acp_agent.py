"""A small agent that speaks the Agent Client Protocol, and asks the mock API what to do.

Usage: acp_agent.py URL. It starts at once, where the real ones take seconds. Its tools are `bash`,
and `send`, whose argument `message` goes to the client as it is.
"""

import http.client
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import closing, suppress
from pathlib import Path

SESSIONS = Path.home() / ".acp-agent"
TOOLS = [{"function": {"name": "bash"}}]
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
MODELS = [{"value": name, "name": name} for name in ("small", "large")]
state = {"model": "small", "turn": None, "tool": None, "request": None}
answers = queue.Queue()


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def update(session, kind, /, **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def text(words):
    return {"type": "text", "text": words}


def history(session):
    return [json.loads(line) for line in (SESSIONS / session).read_text().splitlines()]


def remember(session, role, content, **more):
    with (SESSIONS / session).open("a") as file:
        file.write(json.dumps({"role": role, "content": content, **more}) + "\n")


def tell_usage(session):
    total = sum(message.get("tokens", 0) for message in history(session))
    figures = {"cumulativeUsage": {"totalTokens": total}}
    figures["cost"] = {"amount": total / 1000, "currency": "USD"}
    update(session, "usage_update", used=1, size=1000, **figures)


def run_tool(session, call):
    arguments = json.loads(call["function"]["arguments"])
    if call["function"]["name"] == "send":
        send(**arguments["message"])
        return "Sent."
    about = {"toolCallId": call["id"], "title": "Run", "kind": "execute", "rawInput": arguments}
    update(session, "tool_call", **about)
    params = {"sessionId": session, "toolCall": {"toolCallId": call["id"]}, "options": OPTIONS}
    send(id=call["id"], method="session/request_permission", params=params)
    output, status = "Refused.", 1
    if answers.get()["outcome"].get("optionId") == "allow_once":
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        tool = subprocess.Popen(arguments["command"], shell=True, process_group=0, **streams)
        state["tool"] = tool
        output, status = tool.communicate()[0].decode(), tool.returncode
    result = {"status": "failed" if status else "completed"}
    result["content"] = [{"type": "content", "content": text(output)}]
    update(session, "tool_call_update", toolCallId=call["id"], **result)
    return output


def ask_model(session):
    """The status and the first line of the answer."""
    body = {"model": state["model"], "messages": history(session), "tools": TOOLS}
    with closing(http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))) as api:
        api.connect()
        state["request"] = api.sock
        api.request("POST", "/v1/chat/completions", json.dumps(body))
        response = api.getresponse()
        return response, response.readline()


def turn(name, session):
    while state["turn"] == name:
        try:
            response, line = ask_model(session)
        except OSError:
            lost = {"code": -32603, "message": "the connection was lost"}
            return send(id=name, error=lost) if state["turn"] == name else None
        if response.status != 200:
            code = -32000 if response.status == 401 else response.status
            return send(id=name, error={"code": code, "message": response.reason})
        chunk = json.loads(line.removeprefix(b"data:"))
        reply, usage = chunk["choices"][0]["delta"], chunk["usage"]
        tokens = usage["prompt_tokens"] + usage["completion_tokens"]
        remember(session, "assistant", reply["content"], tokens=tokens)
        update(session, "agent_message_chunk", content=text(reply["content"]))
        tell_usage(session)
        if "tool_calls" not in reply:
            return send(id=name, result={"stopReason": "end_turn"})
        remember(session, "tool", run_tool(session, reply["tool_calls"][0]))
    return None


def config():
    model = {"id": "model", "name": "Model", "category": "model", "type": "select"}
    return {"configOptions": [model | {"currentValue": state["model"], "options": MODELS}]}


def handle(name, method, params):
    session = params.get("sessionId", "")
    if method == "initialize":
        send(id=name, result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
    elif method == "session/new":
        SESSIONS.mkdir(exist_ok=True)
        (SESSIONS / (session := uuid.uuid4().hex)).touch()
        send(id=name, result={"sessionId": session, **config()})
    elif method == "session/load" and (SESSIONS / session).exists():
        for message in history(session):
            who = "agent" if message["role"] == "assistant" else "user"
            update(session, f"{who}_message_chunk", content=text(message["content"]))
        tell_usage(session)
        send(id=name, result=config())
    elif method == "session/set_config_option" and params["value"] in ("small", "large"):
        state["model"] = params["value"]
        send(id=name, result=config())
    elif method == "session/prompt":
        remember(session, "user", params["prompt"][0]["text"])
        state["turn"] = name
        threading.Thread(target=turn, args=(name, session), daemon=True).start()
    elif method == "session/cancel":
        cancelled, state["turn"] = state["turn"], None
        if state["tool"] and state["tool"].poll() is None:
            os.killpg(state["tool"].pid, signal.SIGKILL)
        # A request that stayed open would take the reply that is meant for the next turn.
        with suppress(OSError, AttributeError):
            state["request"].shutdown(socket.SHUT_RDWR)
        send(id=cancelled, result={"stopReason": "cancelled"})
    elif name is not None:
        send(id=name, error={"code": -32602, "message": "there is no such thing"})


for line in sys.stdin:
    message = json.loads(line)
    if "method" in message:
        handle(message.get("id"), message["method"], message["params"])
    elif "result" in message:
        answers.put(message["result"])
