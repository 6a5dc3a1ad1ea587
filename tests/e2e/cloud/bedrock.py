"""Bedrock, which moto lacks. Requests and replies are both checked against botocore's service model.

A guardrail applies its own patterns, finds card numbers if it was told to, and takes the word GAMBLING for a denied
topic. The guardrail `standard` is always there. A model answers with fixed text, or with the text
between `<<` and `>>` in its prompt; Claude Code is told to write hello.txt.
"""

import base64
import json
import re
import struct
import zlib
from urllib.parse import parse_qs, unquote, urlsplit

import botocore.session
from botocore.validate import ParamValidator

OPERATIONS = {
    "bedrock": ["CreateGuardrail", "CreateGuardrailVersion", "ListGuardrails", "ListInferenceProfiles"],
    "bedrock-runtime": ["ApplyGuardrail", "Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream"],
}
MODELS = {service: botocore.session.get_session().get_service_model(service) for service in OPERATIONS}
PERMISSIONS = {"Converse": "InvokeModel", "ConverseStream": "InvokeModelWithResponseStream"}
MAX_GUARDED_CHARACTERS = 25_000
ARN = "arn:aws:bedrock:eu-west-1:123456789012:guardrail/"
CARD = "CREDIT_DEBIT_CARD_NUMBER"
NOW = "2026-01-01T00:00:00Z"
USAGE = {"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}


def route(method, path):
    for service, names in OPERATIONS.items():
        for operation in map(MODELS[service].operation_model, names):
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation.http["requestUri"])
            if operation.http["method"] == method and (found := re.fullmatch(pattern, path)):
                return operation, {name: unquote(value) for name, value in found.groupdict().items()}
    return None, {}


def action(method, path):
    operation, _ = route(method, path)
    return PERMISSIONS.get(operation.name, operation.name) if operation else "Unknown"


def validate(value, shape):
    report = ParamValidator().validate(value, shape)
    if report.has_errors():
        raise ValueError(report.generate_report())
    check_constraints(value, shape)


def check_constraints(value, shape):
    """botocore leaves enumerations, patterns and maxima to the service."""
    limits = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            check_constraints(member, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            check_constraints(item, shape.member)
    elif shape.type_name == "string" and (
        value not in (shape.enum or [value]) or not re.fullmatch(limits.get("pattern", "(?s).*"), value)
    ):
        raise ValueError(f"{value!r} is not a valid {shape.name}")
    if "max" in limits and (value if isinstance(value, (int, float)) else len(value)) > limits["max"]:
        raise ValueError(f"{shape.name} is over {limits['max']}")


def event(kind, payload):
    fields = {":message-type": "event", ":event-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def stream(events):
    return 200, {"Content-Type": "application/vnd.amazon.eventstream"}, b"".join(event(*one) for one in events)


class Bedrock:
    def __init__(self):
        other = {"name": "someone-elses", "versions": ["DRAFT", "1"], "patterns": [], "kinds": [CARD]}
        self.guardrails = {"standard": other}
        self.profiles = []
        # The statuses that a guardrail is listed with before it is ready.
        self.unready = {}

    def offer(self, ids):
        """From now on, only these models exist."""
        self.profiles = [{"inferenceProfileId": one, "status": "ACTIVE"} for one in ids]

    def serve(self, method, target, body):
        url = urlsplit(target)
        operation, parameters = route(method, url.path)
        if not operation:
            raise ValueError(f"no operation is at {method} {url.path}")
        if operation.name.startswith("InvokeModel"):
            validate({**parameters, "body": body}, operation.input_shape)
            return self.invoke(json.loads(body), operation.has_event_stream_output)
        if operation.name == "ListInferenceProfiles":
            return 200, {}, json.dumps({"inferenceProfileSummaries": self.profiles}).encode()
        parameters |= {name: values[0] for name, values in parse_qs(url.query).items()} | json.loads(body or "{}")
        validate(parameters, operation.input_shape)
        reply = getattr(self, operation.name)(**parameters)
        if operation.has_event_stream_output:
            for kind, payload in reply:
                validate(payload, operation.get_event_stream_output().members[kind])
            return stream(reply)
        validate(reply, operation.output_shape)
        return operation.http["responseCode"], {"Content-Type": "application/json"}, json.dumps(reply).encode()

    def CreateGuardrail(self, name, sensitiveInformationPolicyConfig, **_):
        if any(one["name"] == name for one in self.guardrails.values()):
            raise ValueError("another guardrail has this name")
        key = f"made{len(self.guardrails)}"
        patterns = sensitiveInformationPolicyConfig["regexesConfig"]
        kinds = [one["type"] for one in sensitiveInformationPolicyConfig["piiEntitiesConfig"]]
        self.guardrails[key] = {"name": name, "versions": ["DRAFT"], "patterns": patterns, "kinds": kinds}
        self.unready[key] = ["CREATING"]
        return {"guardrailId": key, "guardrailArn": ARN + key, "version": "DRAFT", "createdAt": NOW}

    def CreateGuardrailVersion(self, guardrailIdentifier, **_):
        if guardrailIdentifier in self.unready:
            raise ValueError("the guardrail is still being created")
        versions = self.guardrails[guardrailIdentifier]["versions"]
        versions.append(str(len(versions)))
        return {"guardrailId": guardrailIdentifier, "version": versions[-1]}

    def ListGuardrails(self, guardrailIdentifier=None, nextToken="0"):
        rows = [(key, "DRAFT") for key in self.guardrails]
        if guardrailIdentifier:
            rows = [(guardrailIdentifier, one) for one in self.guardrails[guardrailIdentifier]["versions"]]
        (key, version), following = rows[int(nextToken)], int(nextToken) + 1
        row = {"id": key, "arn": ARN + key, "name": self.guardrails[key]["name"], "version": version}
        status = self.unready[key].pop() if self.unready.get(key) else "READY"
        if status == "READY":
            self.unready.pop(key, None)
        page = {"guardrails": [row | {"status": status, "createdAt": NOW, "updatedAt": NOW}]}
        return page | ({"nextToken": str(following)} if following < len(rows) else {})

    def ApplyGuardrail(self, guardrailIdentifier, guardrailVersion, source, content):
        guardrail = self.guardrails.get(guardrailIdentifier, {"versions": []})
        text = "".join(block["text"]["text"] for block in content)
        if guardrailVersion not in guardrail["versions"]:
            raise ValueError("The guardrail identifier or version provided in the request does not exist.")
        if source != "OUTPUT" or not 0 < len(text) <= MAX_GUARDED_CHARACTERS:
            raise ValueError("the text is empty or too long")
        cards = [
            {"match": match, "type": CARD, "action": "BLOCKED"}
            for match in re.findall(r"4111(?: 1111){3}", text)
            if CARD in guardrail["kinds"]
        ]
        patterns = [
            {"name": one["name"], "match": found[0], "regex": one["pattern"], "action": "BLOCKED"}
            for one in guardrail["patterns"]
            for found in re.finditer(one["pattern"], text)
        ]
        topics = [{"name": "betting", "type": "DENY", "action": "BLOCKED"}] * ("GAMBLING" in text)
        assessment = {"sensitiveInformationPolicy": {"piiEntities": cards, "regexes": patterns}}
        units = MODELS["bedrock-runtime"].shape_for("GuardrailUsage").required_members
        return {
            "action": "GUARDRAIL_INTERVENED" if cards or patterns or topics else "NONE",
            "assessments": [assessment | {"topicPolicy": {"topics": topics}}],
            "outputs": [],
            "usage": dict.fromkeys(units, 1),
        }

    def answer(self, messages):
        if [message["role"] for message in messages] != (["user", "assistant"] * len(messages))[: len(messages) | 1]:
            raise ValueError("a conversation starts and ends with the user, and alternates")
        scripted = re.findall(r"<<(.*?)>>", messages[-1]["content"][0]["text"], re.DOTALL)
        return scripted[-1] if scripted else "Bedrock has nothing to add."

    def Converse(self, modelId, messages, **_):
        if self.profiles and all(one["inferenceProfileId"] != modelId for one in self.profiles):
            raise ValueError("The provided model identifier is invalid.")
        message = {"role": "assistant", "content": [{"text": self.answer(messages)}]}
        return {"output": {"message": message}, "stopReason": "end_turn", "usage": USAGE, "metrics": {"latencyMs": 1}}

    def ConverseStream(self, messages, **_):
        words = re.findall(r"\S+\s*", self.answer(messages))
        return [
            ("messageStart", {"role": "assistant"}),
            *[("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": word}}) for word in words],
            ("contentBlockStop", {"contentBlockIndex": 0}),
            ("messageStop", {"stopReason": "end_turn"}),
            ("metadata", {"usage": USAGE, "metrics": {"latencyMs": 1}}),
        ]

    def invoke(self, request, is_streamed):
        """Anthropic's Messages API, as Bedrock wraps it."""
        if request["anthropic_version"] != "bedrock-2023-05-31":
            raise ValueError("anthropic_version is not Bedrock's")
        can_write = any(tool["name"] == "Write" for tool in request.get("tools", []))
        usage = {"input_tokens": 100, "output_tokens": 20}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
        if not is_streamed:
            reply = message | {"content": [{"type": "text", "text": "done"}], "stop_reason": "end_turn"}
            return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()
        block, delta, ending = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}, "end_turn"
        if can_write and all(one["role"] != "assistant" for one in request["messages"]):
            arguments = json.dumps({"file_path": "/workspace/hello.txt", "content": "hello\n"})
            block = {"type": "tool_use", "id": "toolu_1", "name": "Write", "input": {}}
            delta, ending = {"type": "input_json_delta", "partial_json": arguments}, "tool_use"
        events = [
            {"type": "message_start", "message": message | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": ending}, "usage": usage},
            {"type": "message_stop"},
        ]
        return stream(("chunk", {"bytes": base64.b64encode(json.dumps(one).encode()).decode()}) for one in events)
