"""Working out a rewind from a job's history. A router then only has to put the result in place."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator

from mesh.core.job.repair import misfit
from mesh.core.job.rewind import initial_state, play_again, snapshot_of
from mesh.core.keys import job_key
from mesh.core.record import Journal
from mesh.core.state import State
from mesh.core.turn import FlowNeeded, Turn
from mesh.errors import InvalidOption, WrongState
from mesh.flow.model import Graph
from mesh.history.events import numbered
from mesh.jsondata import Object
from mesh.names import did_you_mean
from mesh.store.archive import Entry, history_records
from mesh.store.backend import Backend

_START = 1


class Rewinding:
    def __init__(self, backend: Backend, journal: Journal) -> None:
        self._backend, self._journal = backend, journal
        self._head = journal.state.head
        self._key = job_key(self._head["id"])
        self._records: list[Object] = []
        """Without their tables, which are read again for the one record that needs them."""

    async def command(self, to: str | int | None, signals: bool) -> Object:
        head, catalog = self._head, self._backend.catalog
        flow = await catalog.flow(head["version"])
        async for record, sequence, _ in self._read(self._journal.first, self._journal.sequence):
            light = {name: record[name] for name in ("previous", "base")}
            self._records.append({**light, "sequence": sequence, "events": numbered(record)})
        number = self._resolve(to, flow.graphs[head["topic"]])
        state = await self._state_before(number)
        then = await catalog.flow(state.head["version"])
        if then is not flow and (reason := misfit(state, then, flow)):
            raise WrongState(f"the job was on version {then.version} by then, and {reason}")
        redone = {
            event["activity"] + event["address"]: event
            for at, event in self._events()
            if at >= number and event["type"] == "succeeded" and "redo" in event
        }
        snapshot = snapshot_of(self._turn(state), to if isinstance(to, str) else None, redone)
        waiting = snapshot["tables"].pop("replays")
        return {
            "to_event": number,
            "snapshot": snapshot,
            "signals": self._signals_since(number, waiting) if signals else [],
            "expects": {name: head.get(name, 0) for name in ("generation", "signalled")},
        }

    def _read(self, start: int, end: int) -> AsyncIterator[Entry]:
        return history_records(self._backend, self._key, self._head, start, end)

    def _events(self) -> Iterator[tuple[int, Object]]:
        return (each for record in self._records for each in record["events"])

    def _resolve(self, to: str | int | None, graph: Graph) -> int:
        """The number of the event to go back before."""
        job_id, count = self._head["id"], self._head["events"]
        if to is None or to == graph.trigger or (to == "start" and to not in graph.activities):
            return _START
        if type(to) is int:
            if not 1 <= to <= count:
                raise InvalidOption(f"job {job_id} has events 1 to {count}, not {to}")
            return to
        if not isinstance(to, str) or to not in graph.activities:
            advice = did_you_mean(str(to), graph.activities)
            raise InvalidOption(f"{graph.topic} has no activity {to!r}{advice}")
        depth = graph.activities[to].place.depth
        begins = [
            number
            for number, event in self._events()
            if event.get("activity") == to
            and event["address"].count(",") == depth + 1
            and event["type"] in ("started", "succeeded", "failed", "skipped")
            and not event.keys() & {"began", "try", "redo"}
        ]
        if not begins:
            pruned = next(self._events(), (0, {}))[0] > 1
            cause = "has not run in the history that was kept" if pruned else "has not run"
            raise WrongState(f"cannot rewind job {job_id} to {to}: it {cause}")
        return begins[-1]

    async def _state_before(self, number: int) -> State:
        while True:
            try:
                return await self._rebuild(number)
            except FlowNeeded as needed:
                await self._backend.catalog.flow(needed.version)

    async def _rebuild(self, number: int) -> State:
        if number == _START:
            return self._initial(self._head["version"])
        found = (r for r in self._records if r["events"] and r["events"][-1][0] >= number)
        if (record := next(found, None)) is None or record["events"][0][0] > number:
            raise self._pruned(number)
        events = [each for each in record["events"] if each[0] < number]
        rewinds = [index for index, each in enumerate(events) if each[1]["type"] == "job_rewound"]
        if rewinds:
            state = await self._rebuild(events[rewinds[-1]][1]["to"])
            events = events[rewinds[-1] :]
        elif record["events"][0][0] == _START:
            state = self._initial(record["events"][0][1]["version"])
        else:
            state = await self._state_at(record["previous"], number)
        play_again(self._turn(state), events)
        return state

    async def _state_at(self, sequence: int, number: int) -> State:
        record = next((each for each in self._records if each["sequence"] == sequence), None)
        journal = Journal()
        if record is not None:
            async for entry in self._read(record["base"] or sequence, sequence):
                if journal.follows(entry[0]):
                    journal.read(*entry)
        if journal.sequence != sequence:
            raise self._pruned(number)
        return journal.state

    def _pruned(self, number: int) -> WrongState:
        return WrongState(
            f"cannot rewind job {self._head['id']} to event {number}: that part of its history "
            "was pruned. Rewinding to the start always works"
        )

    def _turn(self, state: State) -> Turn:
        catalog = self._backend.catalog
        return Turn(self._key, state, self._head["created"], catalog.flows, catalog.active_version)

    def _initial(self, version: str) -> State:
        turn = self._turn(State())
        trigger = turn.flow(version).graphs[self._head["topic"]].trigger
        head = {**self._head, "version": version, "gid": self._head["life"]}
        initial_state(head, self._journal.state.get("start", "input"), trigger, turn)
        return turn.state

    def _signals_since(self, number: int, waiting: dict[str, Object]) -> list[Object]:
        """Each as often as one generation took it: several hooks may share a signal, and one that
        an earlier rewind delivered again is in the history twice. A declined one stays declined."""
        replays: dict[int, Object] = {}
        taken_at: dict[int, int] = {}
        generations = [Counter[int]()]

        def count(replay: Object, at: int) -> None:
            identity = replay["signal"]["number"]
            replays[identity] = {name: replay[name] for name in ("mailbox", "signal")}
            taken_at[identity] = at
            generations[-1][identity] += 1

        for replay in waiting.values():
            count(replay, self._head["events"])
        generations.append(Counter())
        for at, event in self._events():
            if at >= number and event["type"] == "signalled":
                count(event, at)
            elif at >= number and event["type"] == "job_rewound":
                generations.append(Counter())
                if not event["signals"]:
                    replays = {key: replays[key] for key in replays if taken_at[key] < event["to"]}
        for replay in self._journal.state.rows("replays").values():
            count(replay, self._head["events"])
        return [
            replays[key]
            for key in sorted(replays)
            for _ in range(max(each[key] for each in generations))
        ]
