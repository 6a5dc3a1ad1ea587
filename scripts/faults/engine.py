"""Asks the local Docker engine directly: the `docker` program costs more than most faults do."""

import http.client
import json
import os
import socket
import urllib.parse
from pathlib import Path
from typing import Any, Literal

HOST = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
Kind = Literal["containers", "volumes"]


def ask(method: str, path: str) -> Any:
    assert HOST.startswith("unix://"), "the faults need a local engine"
    connection = http.client.HTTPConnection("docker")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(HOST.removeprefix("unix://"))
        connection.request(method, path)
        with connection.getresponse() as response:
            body = response.read()
    # What is being removed may be going by itself.
    assert response.status < 300 or method == "DELETE" and response.status in (404, 409), body
    return json.loads(body) if method == "GET" else None


def owned(kind: Kind, home: Path, only_running: bool = False) -> set[str]:
    """The containers or volumes of one `$FTL_HOME`."""
    query = "filters=" + urllib.parse.quote(json.dumps({"label": [f"ftl.home={home}"]}))
    if kind == "volumes":
        return {volume["Name"] for volume in ask("GET", f"/volumes?{query}")["Volumes"] or []}
    return {container["Id"] for container in ask("GET", f"/containers/json?all={int(not only_running)}&{query}")}


def remove(kind: Kind, names: set[str]) -> None:
    for name in names:
        ask("DELETE", f"/{kind}/{name}?force=1")
