"""Jobs that hold many large outputs."""

import pytest

import mesh
from mesh.transport import parts, writer
from tests.support.flows import chain, flow, worker

MIB = 1024 * 1024


async def test_a_large_value_passes_through_any_number_of_steps(app, monkeypatch):
    # The limit, scaled down with the value: a record could hold eight of it.
    monkeypatch.setattr(writer, "MAX_PARTS", 8)
    workers = mesh.Workers()
    workers.on("echo")(lambda data: data)
    steps = [
        worker("echo", input={"maps": f"{{{{ {before}.output.data }}}}"})
        for before in ("start", *(f"a{index}" for index in range(11)))
    ]
    await app.deploy(flow(app, chain("go", *steps)))
    data = {"text": "x" * parts.PART_BYTES}
    async with app.serve(workers):
        assert await app.request("go", data, timeout=60) == {"echo": data}


async def test_a_retry_has_every_output_of_a_job_that_holds_40_mib(app):
    letters, workers = "abcdefghij", mesh.Workers()
    workers.on("make")(lambda data: {"text": data["letter"] * 4 * MIB})

    @workers.on("check")
    def check(data):
        if not data:
            raise mesh.TaskError(400, "nothing to check")
        return data

    def version(number, maps):
        makers = [worker("make", input={"maps": {"letter": each}}, job={}) for each in letters]
        return flow(
            app, chain("go", *makers, worker("check", input={"maps": maps})), version=number
        )

    # No step of the first version reads an output.
    await app.deploy(version("1", {}))
    async with app.serve(workers):
        job = await app.publish("go")
        with pytest.raises(mesh.JobFailed, match="nothing to check"):
            await job.result(120)
    texts = {letter: f"a{index}.output.data.text" for index, letter in enumerate(letters)}
    maps = {key: f"{{{{ [{text}[-1], {text} | length] }}}}" for key, text in texts.items()}
    await app.deploy(version("2", maps))
    async with app.serve(workers):
        await job.retry(version="2")
        assert await job.result(120) == {"check": {each: [each, 4 * MIB] for each in letters}}
