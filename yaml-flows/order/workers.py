"""The shop's workers. Short sleeps stand in for the warehouse, the bank and the carrier.

The bank is always busy at the first attempt. To see an order undone, pay with `tok_declined` or
leave the address empty.
"""

import asyncio
import logging
import time

from pydantic import BaseModel

import mesh

logger = logging.getLogger("shop")
workers = mesh.Workers()


class Product(BaseModel):
    cents: int
    grams: int


CATALOGUE = {
    "kettle": Product(cents=4900, grams=1200),
    "teapot": Product(cents=2400, grams=650),
    "sencha": Product(cents=850, grams=100),
}


class Line(BaseModel):
    sku: str
    quantity: int


class Basket(BaseModel):
    lines: list[Line]


class Reference(BaseModel):
    id: str


class Reservation(Reference):
    total_cents: int


class Charge(BaseModel):
    card: str
    cents: int


class Parcel(BaseModel):
    grams: int


class Consignment(Parcel):
    address: str


class Shipment(BaseModel):
    tracking: str


class Mail(BaseModel):
    to: str
    subject: str


@workers.on("stock.reserve")
async def reserve(basket: Basket, task: mesh.Task) -> Reservation:
    await asyncio.sleep(0.2)
    for line in basket.lines:
        if line.sku not in CATALOGUE:
            raise mesh.TaskError(404, f"we do not sell {line.sku}")
    total = sum(CATALOGUE[line.sku].cents * line.quantity for line in basket.lines)
    return Reservation(id=f"res_{task.guid[:10]}", total_cents=total)


@workers.on("stock.release")
async def release(reservation: Reference) -> None:
    logger.info("released %s", reservation.id)


@workers.on("card.charge")
async def charge(charge: Charge, task: mesh.Task) -> Reference:
    await asyncio.sleep(0.2)
    if task.attempt == 1:
        raise mesh.TaskError(503, "the bank is busy")
    if charge.card == "tok_declined":
        raise mesh.TaskError(402, "the card was declined")
    # task.guid is the same on every attempt: as an idempotency key, it prevents a second charge.
    return Reference(id=f"pay_{task.guid[:10]}")


@workers.on("card.refund")
async def refund(payment: Reference) -> None:
    logger.info("refunded %s", payment.id)


@workers.on("parcel.pack")
def pack(basket: Basket, task: mesh.Task) -> Parcel:
    """A plain function runs in a thread, so it may block."""
    for line in basket.lines:
        task.progress({"packing": line.sku})
        time.sleep(0.25)
    return Parcel(grams=sum(CATALOGUE[line.sku].grams * line.quantity for line in basket.lines))


@workers.on("parcel.ship")
async def ship(consignment: Consignment, task: mesh.Task) -> Shipment:
    await asyncio.sleep(0.2)
    if not consignment.address.strip():
        raise mesh.TaskError(400, "the carrier needs an address")
    return Shipment(tracking=f"TRK-{task.guid[:8].upper()}")


@workers.on("mail.send")
async def send(mail: Mail) -> None:
    await asyncio.sleep(0.1)
