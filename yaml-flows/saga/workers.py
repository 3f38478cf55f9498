import mesh

workers = mesh.Workers()

CARRIERS = {"PT": "CTT", "ES": "Correos"}
reservations = {}
payments = {}


# A handler may run twice, but `task.guid` stays the same: as a key, it makes a repeat harmless.
@workers.on("stock.reserve")
async def reserve(data, task):
    reservations[task.guid] = data["sku"]
    return {"id": task.guid}


@workers.on("stock.release")
async def release(data):
    reservations.pop(data["reservation"], None)


@workers.on("payment.take")
async def take(data, task):
    payments[task.guid] = data["cents"]
    return {"id": task.guid, "cents": data["cents"]}


@workers.on("payment.refund")
async def refund(data):
    payments.pop(data["payment"], None)


@workers.on("parcel.book")
async def book(data):
    if data["country"] not in CARRIERS:
        raise mesh.TaskError(400, f"no carrier delivers to {data['country']}")
    return {"carrier": CARRIERS[data["country"]]}
