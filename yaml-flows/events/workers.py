import mesh

workers = mesh.Workers()

accounts = {}
sent = []


@workers.on("account.create")
async def create(data):
    if "@" not in data["email"]:
        raise mesh.TaskError(400, f"{data['email']} is not an email address")
    return {"number": accounts.setdefault(data["email"], len(accounts) + 1)}


@workers.on("mail.send")
async def send(data):
    sent.append((data["to"], data["subject"]))
