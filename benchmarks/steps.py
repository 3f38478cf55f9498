import mesh
from benchmarks.work import step

workers = mesh.Workers()


@workers.on("step")
async def count(data):
    return step(data["n"])
