"""What an app keeps on the server, as clients, routers and workers all read and write it."""
