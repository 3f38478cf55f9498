"""Random graphs, and the language's rules as a slow model that searches wherever mesh counts.

A branch is an activity and its *rounds*: a name for the round of each loop that it is inside. The
graphs carry the same names in their data, so a task also shows which round's outputs it saw.
"""

from dataclasses import dataclass, field
from functools import cache


@dataclass(eq=False)
class Node:
    name: str
    kind: str
    edges: list = field(default_factory=list)
    """Pairs of a node and when it follows: success, heads, tails, error or always."""
    join_any: bool = False
    undo: bool = False
    items: int | None = None
    tolerate: int = 0
    loop: "Node | None" = None
    repeats: int = 0


class Shape:
    def __init__(self, random):
        self.nodes = [Node("start", "trigger")]
        for number in range(random.randint(2, 11)):
            node = Node(f"n{number}", random.choice(["worker", "worker", "hook"]))
            near = self.nodes[-random.choice([2, 4, 12]) :]
            for source in random.sample(near, min(len(near), random.choice([1, 1, 2, 2, 3]))):
                self._connect(random, source, node)
            node.join_any = len(self.sources(node)) > 1 and random.random() < 0.35
            if node.kind == "worker":
                node.undo = random.random() < 0.5
                if random.random() < 0.2:
                    node.items, node.tolerate = random.randint(0, 4), random.randint(0, 1)
            self.nodes.append(node)
        self.above = cache(self._above)
        for number in range(random.randint(0, 3)):
            source = random.choice([node for node in self.nodes if node.kind != "cycle"])
            if hooks := [node for node in (*self.above(source), source) if node.kind == "hook"]:
                cycle = Node(f"c{number}", "cycle", loop=random.choice(hooks))
                cycle.repeats = random.randint(1, 2)
                self._connect(random, source, cycle)
                self.nodes.append(cycle)
        self.loops = {node.loop for node in self.nodes if node.loop}

    @staticmethod
    def _connect(random, source, target):
        whens = ["success"] * 4
        if source.kind == "worker":
            whens += ["error", "always", "always"] + ["heads", "tails"] * (source.items is None)
        source.edges.append((target, random.choice(whens)))

    def sources(self, node):
        return [each for each in self.nodes for target, _ in each.edges if target is node]

    def _above(self, node):
        """The nodes without which the trigger cannot reach this one."""

        def reaches(here, without):
            onward = (target for target, _ in here.edges)
            return here is not without and (
                here is node or any(reaches(n, without) for n in onward)
            )

        return [e for e in self.nodes if e is not node and not reaches(self.nodes[0], e)]

    def loops_above(self, node):
        return [each for each in self.above(node) if each in self.loops]

    def graph(self):
        return {
            "subscribes": "go",
            "activities": {node.name: self._activity(node) for node in self.nodes},
            "transitions": {
                node.name: [_transition(*edge) for edge in node.edges] for node in self.nodes
            },
        }

    def _activity(self, node):
        rounds = "".join(f"({{{{ {e.name}.output.data.name }}}})" for e in self.loops_above(node))
        activity = {"type": node.kind} | ({"join": "any"} if node.join_any else {})
        if node in self.loops:
            activity["output"] = {"maps": {"name": "first", "count": 0}}
        elif node.kind == "cycle":
            count = f"{{{{ {node.loop.name}.output.data.count + 1 }}}}"
            activity["ancestor"] = node.loop.name
            activity["input"] = {"maps": {"name": node.name + rounds, "count": count}}
        elif node.kind == "worker":
            activity |= {"topic": node.name, "input": {"maps": {"rounds": "in" + rounds}}}
            if node.items is not None:
                activity |= {"each": f"{{{{ {list(range(node.items))} }}}}", "concurrency": 2}
                activity["tolerate"] = node.tolerate
                activity["input"]["maps"]["item"] = "{{ item }}"
            if node.undo:
                maps = {"receipt": "{{ output.receipt }}"}
                activity["undo"] = {"topic": "undo", "input": {"maps": maps}}
        return activity


def _transition(target, when):
    tests = {"heads": ["output.heads"], "tails": ["not output.heads"]}.get(when, [])
    if target.kind == "cycle":
        tests.append(f"{target.loop.name}.output.data.count < {target.repeats}")
    transition = {"to": target.name, "on": when if when in ("error", "always") else "success"}
    return transition | ({"when": f"{{{{ {' and '.join(tests)} }}}}"} if tests else {})


@dataclass(eq=False)
class Branch:
    node: Node
    rounds: dict
    """Loop -> its round's name and count."""
    state: str = "new"
    waiting: list = field(default_factory=list)
    running: list = field(default_factory=list)
    failures: int = 0

    @property
    def label(self):
        return "".join(f"({name})" for name, _ in self.rounds.values())

    @property
    def place(self):
        return self.node, self.label


class Model:
    def __init__(self, shape):
        self.shape, self.failed, self.joined = shape, False, set()
        self.branches = [Branch(shape.nodes[0], {})]
        self._move()

    def tasks(self):
        return {
            (branch.node.name, "in" + branch.label, item): branch
            for branch in self.branches
            for item in branch.running
        }

    def reply(self, task, succeeded, heads):
        branch = self.tasks()[task]
        branch.running.remove(task[2])
        branch.failures += not succeeded
        self._feed(branch, heads)
        self._move()

    def stop(self):
        self.failed, self.branches = True, []

    def _feed(self, branch, heads=False):
        failed = branch.failures > branch.node.tolerate
        while branch.waiting and len(branch.running) < 2 and not failed:
            branch.running.append(branch.waiting.pop(0))
        if not branch.running:
            fired = {"error"} if failed else {"success", "heads" if heads else "tails"}
            if not self._leave(branch, branch.rounds, fired | {"always"}) and failed:
                self.stop()

    def _leave(self, branch, rounds, fired):
        self.branches.remove(branch)
        targets = [
            target
            for target, when in branch.node.edges
            if when in fired and (not target.loop or rounds[target.loop][1] < target.repeats)
        ]
        for target in targets:
            state = "arrived" if len(self.shape.sources(target)) > 1 else "new"
            self.branches.append(Branch(target, self._inside(target, rounds), state))
        return targets

    def _inside(self, node, rounds):
        return {loop: rounds[loop] for loop in self.shape.loops_above(node)}

    def _move(self):
        while True:
            self.branches = [branch for branch in self.branches if not self._is_pointless(branch)]
            if branch := next((each for each in self.branches if each.state == "new"), None):
                self._begin(branch)
            elif branch := next(filter(self._may_join, self.branches), None):
                self.joined.add(branch.place)
                branch.state = "new"
            else:
                return

    def _begin(self, branch):
        node, rounds = branch.node, branch.rounds
        if node.kind == "worker":
            branch.state = "open"
            branch.waiting = [None] if node.items is None else list(range(node.items))
            self._feed(branch)
        elif node.kind == "cycle":
            round = (node.name + branch.label, rounds[node.loop][1] + 1)
            branch.node = node.loop
            self._leave(branch, rounds | {node.loop: round}, {"success"})
        else:
            self._leave(branch, rounds | {node: ("first", 0)}, {"success"})

    def _may_join(self, branch):
        if branch.state != "arrived":
            return False
        others = (each for each in self.branches if each.place != branch.place)
        return branch.node.join_any or all(branch.place not in self._future(b) for b in others)

    def _is_pointless(self, branch):
        if branch.state == "arrived" and branch.place in self.joined:
            return True
        ahead = [each for place, each in self._future(branch).items() if place not in self.joined]
        return all(self.joined & self._future(each).keys() for each in (branch, *ahead))

    def _future(self, branch):
        """Every place that a branch might get to. Rounds yet to begin are all named `later`."""
        found, pending = {}, [branch]
        while pending:
            here = pending.pop()
            node = here.node.loop or here.node
            for target, _ in node.edges:
                there = Branch(target, self._inside(target, here.rounds | {node: ("later", 0)}))
                if there.place not in found:
                    found[there.place] = there
                    pending += [] if there.place in self.joined else [there]
        return found
