"""`mesh dead`."""

from base64 import b64encode
from typing import Annotated

from cyclopts import App, Parameter, validators
from rich.console import Group, RenderableType
from rich.text import Text

from mesh import DeadLetter
from mesh.cli.actions.connecting import connected
from mesh.cli.options import COMMON, Common
from mesh.cli.render import output
from mesh.cli.render.output import brief, counted, printable, styled, table
from mesh.jsondata import Object

Ids = Annotated[list[int], Parameter(help="The letters' ids, from `mesh dead list`.")]

dead = App("dead", help="List, show, resend or drop the dead letters.")


@dead.command(name="list")
async def list_letters(
    *,
    after: Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**62))] = 0,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 100,
    common: Common = COMMON,
) -> None:
    """List the messages that could not be used, oldest first.

    Args:
        after: Begin after the letter with this id.
        limit: List at most this many.
    """
    async with connected(common) as app:
        found = await app.dead_letters.list(after=after, limit=limit + 1)
    letters = found[:limit]

    def draw() -> RenderableType:
        rows = [
            (each.id, f"{each.at:%Y-%m-%d %H:%M:%S}", each.subject, brief(each.reason))
            for each in letters
        ]
        return table(("id", "at (UTC)", "subject", "reason"), rows) if rows else "No dead letters."

    output.print_result([_fields(letter) for letter in letters], common.json, draw)
    if len(found) > limit:
        output.say(f"There are more: add --after {letters[-1].id}")


@dead.command
async def show(id: int, /, *, common: Common = COMMON) -> None:
    """Show a dead letter with its body.

    Args:
        id: The letter's id, from `mesh dead list`.
    """
    async with connected(common) as app:
        letter = await app.dead_letters.get(id)
    try:
        body = {"body": letter.body.decode()}
    except UnicodeDecodeError:
        body = {"body_base64": b64encode(letter.body).decode()}

    def draw() -> RenderableType:
        facts = {"subject": letter.subject, "at": f"{letter.at:%Y-%m-%d %H:%M:%S} UTC"}
        lines = [styled(f"{name}: {value}") for name, value in (facts | letter.headers).items()]
        text = printable(letter.body.decode(errors="backslashreplace"), keep="\n")
        return Group(styled(letter.reason, "bold"), *lines, Text(), Text(text))

    output.print_result(_fields(letter) | body, common.json, draw)


@dead.command
async def resend(ids: Ids, /, *, common: Common = COMMON) -> None:
    """Publish dead letters again on their subjects."""
    done = await _resend_or_drop(ids, common, resend=True)
    output.print_done({"resent": done}, common.json, f"Sent {counted(len(done), 'letter')} again.")


@dead.command
async def drop(ids: Ids, /, *, common: Common = COMMON) -> None:
    """Delete dead letters."""
    done = await _resend_or_drop(ids, common, resend=False)
    output.print_done({"dropped": done}, common.json, f"Dropped {counted(len(done), 'letter')}.")


async def _resend_or_drop(ids: list[int], common: Common, *, resend: bool) -> list[int]:
    ids = list(dict.fromkeys(ids))
    async with connected(common) as app:
        letters = app.dead_letters
        # A wrong id stops the command before it has changed anything.
        for id in ids:
            await letters.get(id)
        for id in ids:
            await (letters.resend(id) if resend else letters.drop(id))
    return ids


def _fields(letter: DeadLetter) -> Object:
    return {name: getattr(letter, name) for name in ("id", "subject", "reason", "at", "headers")}
