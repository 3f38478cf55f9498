"""What `app.serve` runs: a router, workers or both."""
