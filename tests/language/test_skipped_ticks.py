import logging

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import mesh.telemetry.metrics
from tests.language.stage import graph, virtually

HOURLY = {"cron": "0 * * * *"}


@virtually
async def test_ticks_behind_a_job_that_hangs_show_in_status_log_and_metrics(
    stage, caplog, monkeypatch
):
    reader = InMemoryMetricReader()
    meter = metrics.get_meter(
        "mesh", meter_provider=MeterProvider([reader], shutdown_on_exit=False)
    )
    monkeypatch.setattr(mesh.telemetry.metrics, "_skipped", meter.create_counter("skipped"))
    wait = "wait: {type: hook, signal: {topic: never}}"
    await stage.deploy(graph(wait, "start > wait", schedule=HOURLY))
    with caplog.at_level(logging.WARNING):
        await stage.advance("4h30m")
    [schedule] = (await stage.app.status()).schedules
    assert (schedule.skipped, schedule.last_skipped.hour, schedule.next.hour) == (3, 16, 17)
    assert schedule.last_job.startswith("go@2026-01-05T13:00")
    assert schedule.skip_reason == f"{schedule.last_job} was still running"
    assert caplog.text.count("the schedule of go skipped the tick") == 3
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert [(each.value, each.attributes["mesh.graph"]) for each in metric.data.data_points] == [
        (3, "go")
    ]


@virtually
async def test_ticks_missed_in_an_outage_are_counted(stage):
    await stage.deploy(graph("", schedule=HOURLY), serve=False)
    async with stage.app.serve():
        await stage.settle()
    await stage.advance("5h30m")
    async with stage.app.serve():
        await stage.settle()
    [schedule] = (await stage.app.status()).schedules
    assert (schedule.skipped, schedule.last_skipped.hour) == (4, 16)
    assert schedule.skip_reason == "no router was running"
