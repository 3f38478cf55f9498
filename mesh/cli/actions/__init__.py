"""What commands do through the client: connecting, deploying, following and changing jobs."""
