"""Orders under load while routers, workers and servers are killed, frozen and cut off."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, suppress

import mesh
from tests.faults.node import Node
from tests.faults.workload import APP, FLOW, approve_order, check_order, start_order
from tests.support.flows import until
from tests.support.servers import Cluster, Server

_AT_ONCE = 50
_SETTLE_SECONDS = 120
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


async def verify(app, numbers):
    """Every job must end rightly, and the queues must empty."""
    unchecked = set(numbers)

    async def check(number):
        problem = await check_order(app, number)
        unchecked.remove(number)
        return problem

    async def is_quiet():
        return not any(queue.depth for queue in (await app.status()).queues)

    try:
        async with asyncio.timeout(_SETTLE_SECONDS + len(unchecked) / 20):
            problems = [each for each in await each_of(numbers, check) if each]
    except TimeoutError:
        state = await app.job(f"order-{min(unchecked)}").state()
        raise AssertionError(f"{len(unchecked)} jobs did not end, such as {state}") from None
    assert not problems, f"{len(problems)} wrong jobs:\n" + "\n".join(problems[:10])
    with suppress(TimeoutError):
        await until(is_quiet, _SETTLE_SECONDS)
    assert await is_quiet(), (await app.status()).queues
    assert await app.dead_letters.list() == []


async def chaos(directory, *, clustered, jobs, faults, seed, longest=12.0, say=print):
    """`longest` bounds a freeze or a cut, in seconds. Gives how often each fault struck."""
    luck, struck = random.Random(seed), Counter()
    kinds = CLUSTER if clustered else SINGLE
    with ExitStack() as stack:
        site = stack.enter_context(
            Cluster(directory, relays=True) if clustered else Server(directory)
        )
        servers = site.servers if clustered else [site]
        urls = [server.url for server in servers]
        nodes = {
            # Each begins on another server, so that every server's loss takes clients with it.
            role: stack.enter_context(
                Node(role, ",".join(urls[index:] + urls[:index]), directory / f"{role}.log")
            )
            for index, role in enumerate(("router", "worker", "both"))
        }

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
                victim.kill()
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
            await verify(app, range(jobs))
        for node in nodes.values():
            assert node.running, f"the {node.role} process ended: see {node.log}"
            assert "Traceback" not in node.log.read_text(), f"see the traceback in {node.log}"
    return dict(struck)
