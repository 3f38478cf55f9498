import json
import re
import shutil
import subprocess

import httpx
import pytest

import mesh
from tests.deployment.stack import ROOT, Stack, services_of
from tests.support.collector import Collector
from tests.support.flows import until

SINGLE = ("docker-compose.yml",)
CLUSTER = (*SINGLE, "deploy/cluster.yml")
both = pytest.mark.parametrize("files", [SINGLE, CLUSTER], ids=["single", "cluster"])
TOKEN = "a-token-for-this-test-only"


@both
def test_ports_are_on_loopback_and_what_keeps_running_has_a_health_check(files):
    services = services_of(*files)
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert len(ports) == 3
    assert all(port.startswith("127.0.0.1:") for port in ports)
    assert {name for name in services if "healthcheck" not in services[name]} == {
        "password",
        "flow",
    }
    assert not services["router"].keys() & {"ports", "container_name"}
    assert not services["worker"].keys() & {"ports", "container_name"}


@both
def test_compose_accepts_the_files(files):
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    ):
        pytest.skip("docker compose is not installed")
    options = [word for file in files for word in ("-f", file)]
    done = subprocess.run(
        ["docker", "compose", *options, "config", "--format", "json"], cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["services"].keys() == services_of(*files).keys()


def test_jaeger_is_version_2_and_is_checked_on_its_port():
    jaeger = services_of(*SINGLE)["jaeger"]
    assert re.fullmatch(r"jaegertracing/jaeger:2\.\d+\.\d+", jaeger["image"])
    assert jaeger["healthcheck"]["test"][-1].endswith(":13133/status")


def test_the_image_is_given_all_that_it_copies():
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    sources = {source for line in copies for source in line.split()}
    assert sources == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in sources)


@both
async def test_the_stack_runs_an_order_and_exports_its_trace(files, tmp_path):
    order = json.loads((ROOT / "yaml-flows/order/order.json").read_text())
    with (
        Collector() as jaeger,
        Stack(services_of(*files), tmp_path, {"MESH_CONSOLE_TOKEN": TOKEN}) as stack,
    ):
        stack.ports["jaeger", "4318"] = jaeger.port
        await stack.up()
        url = f"nats://127.0.0.1:{stack.port('nats', 4222)}"
        with pytest.raises(mesh.PermissionDenied):
            async with mesh.connect("shop", url):
                pass
        password = (tmp_path / "secrets/password").read_text().strip()
        async with mesh.connect("shop", url, user="mesh", password=password) as app:
            assert (await app.request("order.place", order, id="A-1", timeout=60))[
                "status"
            ] == "shipped"

        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{stack.port('console', 8080)}"
        ) as console:
            assert (await console.get("/api/apps")).status_code == 401
            assert (
                "shop"
                in (
                    await console.get("/api/apps", headers={"Authorization": f"Bearer {TOKEN}"})
                ).text
            )
        report = httpx.get(
            f"http://127.0.0.1:{stack.port('nats', 8222)}/jsz?streams=1&config=1"
        ).json()
        assert report["config"]["sync_always"] is True
        streams = report["account_details"][0]["stream_detail"]
        assert {each["config"]["num_replicas"] for each in streams} == {
            3 if files == CLUSTER else 1
        }
        await until(lambda: {"router", "worker"} <= {span.service for span in jaeger.spans})
