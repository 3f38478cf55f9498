"""Orders under load while routers, workers and servers are killed, frozen and cut off.

Some orders bring a job with large values, or one that computes. The router and the worker that run
alone reach their servers over a slow link.
"""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, suppress

import mesh
from tests.faults.link import slow_link
from tests.faults.node import Node
from tests.faults.workload import (
    APP,
    FLOW,
    approve_order,
    check_job,
    start_audit,
    start_dossier,
    start_order,
)
from tests.support.flows import until
from tests.support.servers import Cluster, Server

_AT_ONCE = 50
_SETTLE_SECONDS = 120
_ORDERS_PER_DOSSIER = 47
_ORDERS_PER_AUDIT = 41
"""Primes, so that these jobs spread over all the faults."""
SINGLE = [
    (action, who) for who in ("router", "worker", "both", "server") for action in ("kill", "freeze")
]
CLUSTER = [
    ("kill", "leader"),
    ("cut off", "leader"),
    ("freeze", "leader"),
    ("cut off", "server"),
    *SINGLE,
]


async def each_of(numbers, action):
    remaining, results = iter(numbers), []

    async def work():
        for number in remaining:
            results.append(await action(number))

    async with asyncio.TaskGroup() as group:
        for _ in range(_AT_ONCE):
            group.create_task(work())
    return results


async def verify(app, job_ids):
    """Every job must end rightly, and the queues must empty."""
    unchecked = set(job_ids)

    async def check(job_id):
        problem = await check_job(app, job_id)
        unchecked.remove(job_id)
        return problem

    async def is_quiet():
        return not any(queue.depth for queue in (await app.status()).queues)

    try:
        async with asyncio.timeout(_SETTLE_SECONDS + len(unchecked) / 20):
            problems = [each for each in await each_of(job_ids, check) if each]
    except TimeoutError:
        state = await app.job(min(unchecked)).state()
        raise AssertionError(
            f"{len(unchecked)} jobs did not end, such as {state.id}: {state.waiting}"
        ) from None
    assert not problems, f"{len(problems)} wrong jobs:\n" + "\n".join(problems[:10])
    with suppress(TimeoutError):
        await until(is_quiet, _SETTLE_SECONDS)
    assert await is_quiet(), (await app.status()).queues
    assert await app.dead_letters.list() == []


async def chaos(
    directory, *, clustered, jobs, faults, seed, longest=12.0, round_trip_ms=20, say=print
):
    """`longest` bounds a freeze or a cut, in seconds. Gives how often each fault struck."""
    luck, struck = random.Random(seed), Counter()
    kinds = CLUSTER if clustered else SINGLE
    with ExitStack() as stack:
        site = Cluster(directory, relays=True) if clustered else Server(directory)
        servers = site.servers if clustered else [site]
        slow_urls = [stack.enter_context(slow_link(each, round_trip_ms)) for each in servers]
        for server, url in zip(servers, slow_urls, strict=True):
            # Clients that learnt a server's true address would go round the link.
            server.config += f'\nclient_advertise: "{url.removeprefix("nats://")}"'
        stack.enter_context(site)
        nodes, job_ids = {}, []
        for index, role in enumerate(("router", "worker", "both")):
            urls = site.url.split(",") if role == "both" else slow_urls
            # Each begins on another server, so that every server's loss takes clients with it.
            url = ",".join(urls[index:] + urls[:index])
            nodes[role] = stack.enter_context(Node(role, url, directory / f"{role}.log"))

        async def strike(action, who):
            if who == "leader":
                layout = app.backend.layout
                stream = luck.choice([layout.queue, layout.tasks, layout.journal_stream(0)])
                victim = await until(lambda: asyncio.to_thread(site.leader, stream), 60)
            else:
                victim = luck.choice(servers) if who == "server" else nodes[who]
            # Half outlast the time after which the server hands held messages to others.
            seconds = longest * luck.choice([0.2, 1])
            if action == "kill":
                is_alone = who in nodes and luck.random() < 0.5
                (victim.kill_alone if is_alone else victim.kill)()
                await asyncio.sleep(seconds / 4)
                await asyncio.to_thread(victim.start)
            elif action == "freeze":
                victim.pause()
                await asyncio.sleep(seconds)
                victim.resume()
            else:
                site.cut_off(victim)
                await asyncio.sleep(seconds)
                site.heal()
            struck[f"{action} {who}"] += 1

        async def place(number):
            await start_order(app, number)
            under_way.set()
            await approve_order(app, number)
            job_ids.append(f"order-{number}")
            if number % _ORDERS_PER_DOSSIER == 0:
                await start_dossier(app, number)
                job_ids.append(f"dossier-{number}")
            if number % _ORDERS_PER_AUDIT == 0:
                await start_audit(app, number)
                job_ids.append(f"audit-{number}")

        async def all_serve():
            with suppress(mesh.Timeout):
                pids = {process.pid for process in (await app.status()).processes}
                return pids == {node.pid for node in nodes.values()}

        async with mesh.connect(APP, site.url) as app:
            await app.deploy(FLOW)
            for turn in range(faults):
                await until(all_serve, _SETTLE_SECONDS)
                under_way = asyncio.Event()
                async with asyncio.timeout(_SETTLE_SECONDS), asyncio.TaskGroup() as group:
                    group.create_task(each_of(range(turn, jobs, faults), place))
                    await under_way.wait()
                    await asyncio.sleep(luck.random() * jobs / faults / 500)
                    await strike(*kinds[turn % len(kinds)])
                say(f"fault {turn + 1} of {faults}: {' '.join(kinds[turn % len(kinds)])}")
            await verify(app, job_ids)
        for node in nodes.values():
            assert node.running, f"the {node.role} process ended: see {node.log}"
            assert "Traceback" not in node.log.read_text(), f"see the traceback in {node.log}"
    return dict(struck)
