import mesh

workers = mesh.Workers()

sent = []


@workers.on("mail.send")
async def send(data):
    sent.append((data["to"], data["subject"]))
