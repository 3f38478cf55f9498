"""Runs the compose files' own commands, health checks and NATS configuration as plain processes.

Only addresses and folders change: each container port becomes a free one on loopback, and each
volume a temporary folder.
"""

import asyncio
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.work import running
from mesh.local_server.binary import server_binary
from tests.support.flows import until
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]


def merged(one, other):
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return other
    return one | {key: merged(one.get(key), value) for key, value in other.items()}


def services_of(*files):
    compose = {}
    for file in files:
        compose = merged(compose, YAML(typ="safe").load(ROOT / file))
    return compose["services"]


class Stack(ExitStack):
    def __init__(self, services, folder, variables):
        super().__init__()
        self.services, self.folder, self.variables = services, folder, variables
        self.ports = defaultdict(free_port)
        self.processes = {}
        (folder / "bin").mkdir()
        (folder / "bin/nats-server").symlink_to(server_binary())

    def port(self, service, number):
        return self.ports[service, str(number)]

    def translate(self, name, text):
        def address(found):
            host = found[1] if found[1] in self.services else name
            return f"127.0.0.1:{self.port(host, found[2])}"

        hosts = "|".join([r"0\.0\.0\.0", r"127\.0\.0\.1", *self.services])
        text = re.sub(rf"(?<![\w-])({hosts}):(\d+)", address, str(text))
        text = re.sub(r"\$\{(\w+):-\}", lambda found: self.variables.get(found[1], ""), text)
        for volume in self.services[name].get("volumes", ()):
            source, target = volume.split(":")[:2]
            local = self.folder / (f"config-{name}" if source == "./deploy" else source)
            local.mkdir(exist_ok=True)
            text = re.sub(rf"(?<![\w/]){target}\b", str(local), text)
        return {"0.0.0.0": "127.0.0.1", "8080": str(self.port(name, 8080))}.get(text, text)

    def command(self, name, words):
        return [self.translate(name, word).replace("$$", "$") for word in words]

    def options(self, name):
        own = self.services[name].get("environment", {})
        path = os.pathsep.join(
            [str(self.folder / "bin"), str(Path(sys.executable).parent), os.defpath]
        )
        environment = {key: self.translate(name, value) for key, value in own.items()}
        home = {"PATH": path, "HOME": str(self.folder / f"home-{name}")}
        return {"env": environment | home, "cwd": ROOT / "yaml-flows/order"}

    async def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            if name != "jaeger":
                for other, need in needs[name].items():
                    await self.wait_for(other, need["condition"])
                self.start(name)
        for name in self.processes:
            if "healthcheck" in self.services[name]:
                await self.wait_for(name, "service_healthy")

    def start(self, name):
        service = self.services[name]
        if "./deploy:/config:ro" in service["volumes"]:
            for config in (ROOT / "deploy").glob("*.conf"):
                target = Path(self.translate(name, f"/config/{config.name}"))
                target.write_text(self.translate(name, config.read_text()))
        command = self.command(name, service["entrypoint"] + service["command"])
        self.processes[name] = self.enter_context(running(*command, **self.options(name)))

    async def wait_for(self, name, condition):
        process = self.processes[name]
        if condition == "service_completed_successfully":
            assert await asyncio.to_thread(process.wait, 60) == 0, name
            return
        check = self.command(name, self.services[name]["healthcheck"]["test"][1:])
        if check[0] == "wget":
            check = ["python", "-c", f"import urllib.request as r; r.urlopen('{check[-1]}')"]

        async def healthy():
            assert process.poll() is None, f"{name} has ended"
            await asyncio.sleep(0.2)
            options = self.options(name) | {"stderr": subprocess.DEVNULL}
            return await asyncio.to_thread(subprocess.call, check, **options) == 0

        await until(healthy, 90)
