"""A simulated model that costs almost nothing to serve, and measures how busy it is kept.

A task reads `topic <n> ...` and its answer is `label<n>`. The model gets it right more often once
the prompt holds that label, so a search has real gains to find. `GET /` gives and resets the count
of calls, the seconds from the first to the last, and the seconds that calls were in flight.
"""

import asyncio
import json
import random
import re
import sys
import time
from collections import Counter

LATENCY, SCATTER = map(float, sys.argv[1:])  # the mean in seconds, and the log-normal spread
rng = random.Random(0)
tally = Counter()


def answer(body):
    topics = re.findall(rb"topic (\d+) ", body)
    label = b"label" + (topics[-1] if topics else b"")
    text = label.decode() if rng.random() < (0.9 if label + b'"' in body else 0.3) else "unsure"
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 2, "total_tokens": 0}
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": text},
    }
    return {"id": "1", "object": "chat.completion", "choices": [choice], "usage": usage}


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.data = transport, b""

    def data_received(self, data):
        self.data += data
        head, found, body = self.data.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        if not found or len(body) < (int(length[1]) if length else 0):
            return
        self.data = b""
        if head.startswith(b"GET"):
            self.send(dict(tally))
            tally.clear()
            return
        now = time.monotonic()
        wait = LATENCY and LATENCY * rng.lognormvariate(-(SCATTER**2) / 2, SCATTER)
        tally["seconds"] = max(tally["seconds"], now + wait - tally.setdefault("first", now))
        tally["calls"] += 1
        tally["busy"] += wait
        if wait:
            asyncio.get_running_loop().call_later(wait, self.send, answer(body))
        else:
            self.send(answer(body))

    def send(self, value):
        body = json.dumps(value).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        self.transport.write(head % len(body) + body)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with the benchmark


asyncio.run(main())
