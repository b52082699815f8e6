"""An MCP server that does what the reference ones do not: it pages its tools, and quotes its secret in an error."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    reply = {"error": {"code": -32601, "message": "no such method"}}
    if request["method"] == "initialize":
        info = {"name": "paging", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        name, more = ("a.b", {}) if params.get("cursor") else ("z", {"nextCursor": "2"})
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}}], **more}}
    elif request["method"] == "tools/call":
        reply = {"error": {"code": -32603, "message": f"{params['name']} cannot use {os.environ['PASS']}"}}
    if "id" in request:
        print(os.environ["PASS"], json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), sep="\n", flush=True)
