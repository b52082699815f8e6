"""An MCP server that needs no library. Each call is noted in the file `calls`, in the folder that it starts in."""

import json
import os
import sys

TOOLS = [
    {"name": "look", "description": "Look.", "inputSchema": {"type": "object"}},
    {"name": "die", "inputSchema": {"type": "object"}},
    {"name": "hang", "inputSchema": {"type": "object"}},
    {"name": "odd", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}},
    *({"name": f"more{n}", "inputSchema": {"type": "object"}} for n in range(int(os.environ.get("MORE", 0)))),
]
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}}


def called(name, arguments):
    with open("calls", "a") as calls:
        print(name, os.getpid(), file=calls)
    if name == "die":
        os._exit(1)
    if name == "hang":
        sys.stdin.read()
        os._exit(1)
    seen = [arguments, os.environ.get("GIVEN"), os.environ.get("JACKLINE_TOKEN")]
    return {"content": [{"type": "text", "text": json.dumps(seen)}]}


for line in sys.stdin:
    request = json.loads(line)
    result = {"initialize": HELLO, "tools/list": {"tools": TOOLS}}.get(request["method"])
    if request["method"] == "tools/call":
        result = called(request["params"]["name"], request["params"].get("arguments"))
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
