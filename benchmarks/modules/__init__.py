"""Salt execution modules that the benchmarks load as baselines."""
