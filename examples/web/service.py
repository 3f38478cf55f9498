"""A FastAPI service that starts jobs and hosts their workers.

Run it from this folder: uvicorn service:api
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import BaseModel, Field

import mesh

workers = mesh.Workers()


class Claim(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    cents: int = Field(gt=0, le=1_000_000)


class Payment(BaseModel):
    reference: str
    cents: int


@workers.on("claim.pay")
async def pay(claim: Claim, task: mesh.Task) -> Payment:
    return Payment(reference=task.guid, cents=claim.cents)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, mesh.App]]:
    async with mesh.connect("expenses") as app:
        await app.deploy(Path(__file__).with_name("flow.yaml"))
        async with app.serve(workers):
            yield {"mesh": app}


async def mesh_of(request: Request) -> mesh.App:
    return request.state.mesh


api = FastAPI(lifespan=lifespan)
App = Annotated[mesh.App, Depends(mesh_of)]


@api.post("/claims", status_code=202)
async def submit(claim: Claim, app: App) -> dict[str, str]:
    try:
        job = await app.publish("claim.submit", claim, id=claim.id)
    except mesh.DuplicateJob:
        raise HTTPException(409, "this claim has been submitted already") from None
    return {"id": job.id}


@api.get("/claims/{id}")
async def show(id: str, app: App) -> dict[str, Any]:
    try:
        state = await app.job(id).state()
    except mesh.UnknownJob:
        raise HTTPException(404, "no such claim") from None
    return {"status": state.status, "waiting": state.waiting, "data": state.data}


@api.post("/claims/{id}/approval", status_code=202)
async def approve(id: str, app: App) -> None:
    # An early signal is kept, and would approve a claim that is submitted later.
    await show(id, app)
    await app.signal("claim.approve", {"id": id})
