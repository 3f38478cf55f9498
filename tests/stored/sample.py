"""An app's streams as text: a line of JSON for each stream, consumer, message and timer.

A body is `json`, `zlib` (JSON that is stored compressed) or `text`. `<x*N>` stands for N times x.
"""

import asyncio
import json
import re
import zlib
from dataclasses import asdict
from pathlib import Path

from mesh.transport.port import ConsumerSpec, StreamSpec, schedule_headers

SAMPLE = Path(__file__).with_name("format-1.jsonl")
WHOLE_SAMPLE = SAMPLE.with_name("format-1-whole.jsonl")
APP = "stored"
MADE_MS = 1_704_067_200_000
_TIME = re.compile(r"\b170[45]\d{9}\b")


def dump(server, timers):
    """`timers` has the time and target of each schedule, by its sequence."""
    lines = []
    for stream in server.streams.values():
        lines.append({"stream": asdict(stream.spec), "last": stream.last_sequence})
        lines += [{"consumer": asdict(each.spec)} for each in stream.consumers.values()]
        for each in stream.messages.values():
            line = {"sequence": each.sequence, "subject": each.subject}
            line |= {"headers": each.headers} if each.headers else {}
            line |= timers[each.sequence] if each.subject.startswith("mesh._timer.") else {}
            lines.append(line | _body(each))
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    return re.sub("x{100,}", lambda run: f"<x*{len(run[0])}>", text)


def _body(message):
    if message.subject.endswith(".part") and ".object." in message.subject:
        return {"zlib": json.loads(zlib.decompress(message.data))}
    try:
        return {"json": json.loads(message.data)}
    except ValueError:
        return {"text": message.data.decode()}


def read(made_ms, path=SAMPLE):
    """With all its times moved, as though it had been made then."""
    text = _TIME.sub(lambda at: str(int(at[0]) - MADE_MS + made_ms), path.read_text())
    text = re.sub(r"<x\*(\d+)>", lambda run: "x" * int(run[1]), text)
    return [json.loads(line) for line in text.splitlines()]


def _raw(line):
    if "text" in line:
        return line["text"].encode()
    raw = json.dumps(line.get("zlib", line.get("json")), separators=(",", ":")).encode()
    return zlib.compress(raw) if "zlib" in line else raw


async def load(transport, lines):
    """Records name each other by sequence, so every message gets the one that it had."""
    streams = []
    consumers = [ConsumerSpec(**line["consumer"]) for line in lines if "consumer" in line]
    for line in lines:
        if "stream" in line:
            streams.append((StreamSpec(**line["stream"]), line["last"], messages := {}))
        elif "sequence" in line and "target" not in line:
            messages[line["sequence"]] = line
    await asyncio.gather(*(_fill(transport, *each, consumers) for each in streams))
    # Timers come last, since one that is due would take a sequence by firing. Nothing names theirs.
    for line in lines:
        if "target" in line:
            headers = schedule_headers(line["at"], line["target"])
            await transport.append(line["subject"], _raw(line), headers)


async def _fill(transport, spec, last, messages, consumers):
    await transport.create_stream(spec)
    # Before the messages, so that an event group has them all to read.
    for consumer in consumers:
        if consumer.stream == spec.name:
            await transport.create_consumer(consumer)
    gap = spec.subjects[0].replace(">", "gap")
    for sequence in range(1, last + 1):
        line = messages.get(sequence, {"subject": gap, "text": ""})
        assert await transport.append(line["subject"], _raw(line), line.get("headers")) == sequence
    await transport.purge(spec.name, gap)
