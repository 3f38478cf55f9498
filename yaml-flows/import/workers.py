import mesh

workers = mesh.Workers()

PAGE_SIZE = 20
CATALOGUE = [{"sku": f"P-{number}", "cents": 25 * number} for number in range(50)]
products = {}


@workers.on("catalogue.fetch")
async def fetch(data):
    end = data["cursor"] + PAGE_SIZE
    return {"rows": CATALOGUE[data["cursor"] : end], "next": end if end < len(CATALOGUE) else None}


@workers.on("product.store")
async def store(row):
    if not row["cents"]:
        raise mesh.TaskError(400, f"{row['sku']} has no price")
    products[row["sku"]] = row
