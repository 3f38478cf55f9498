"""mesh against real servers: outages, clusters, logins and limits."""
