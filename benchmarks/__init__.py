"""Speed beside the official SDKs. `python -m benchmarks --help` lists the suites."""
