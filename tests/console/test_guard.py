import re

import pytest

from mesh.console.api.inputs import MAX_OPTIONS_BYTES
from mesh.limits import MAX_VALUE_BYTES
from tests.console.support import TOKEN, console_of, error_of, shop


@pytest.fixture
async def api(real_app):
    await real_app.deploy(shop(real_app))
    async with console_of(real_app) as client:
        yield client


async def test_every_route_needs_the_token(api, real_app):
    document = (await api.get(f"{api.root}/api/openapi.json")).json()
    routes = [(method, path) for path, each in document["paths"].items() for method in each]
    assert ("post", "/api/apps/{app}/start/{topic}") in routes
    assert all(document["paths"][path][method]["security"] for method, path in routes)
    routes += [("get", "/api/openapi.json"), ("get", "/api/apps/{app}/jobs/{job}/view")]
    del api.headers["Authorization"]
    for method, path in routes:
        url = api.root + re.sub(r"{\w+}", "order", path.replace("{app}", real_app.name))
        for wrong in (b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {TOKEN}".encode()):
            response = await api.request(method, url, headers={"Authorization": wrong})
            assert error_of(response) == (401, "Unauthorized")
    assert (await api.get("/jobs", params={"token": TOKEN})).status_code == 401
    assert await real_app.jobs().count() == 0
    for path in ("/", "/livez", "/readyz", "/static/main.js"):
        assert (await api.get(api.root + path)).status_code == 200


async def test_other_sites_are_granted_nothing(api):
    origin = {"Origin": "http://other.example", "Access-Control-Request-Method": "POST"}
    for method, url in [("GET", f"{api.root}/"), ("GET", "/jobs"), ("OPTIONS", "/start/order")]:
        headers = (await api.request(method, url, headers=origin)).headers
        assert not [name for name in headers if name.startswith(("access-control", "set-cookie"))]
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert (await api.get("/jobs")).headers["cache-control"] == "no-store"


async def test_bodies_are_bounded(api, real_app):
    async def chunks():
        for _ in range((MAX_VALUE_BYTES >> 20) + 1):
            yield b" " * (1 << 20)

    assert (await api.post("/start/order", content=chunks())).status_code == 413
    declared = await api.post("/jobs/A/retry", content=b" " * (MAX_OPTIONS_BYTES + 1))
    assert declared.status_code == 413
    assert await real_app.jobs().count() == 0
