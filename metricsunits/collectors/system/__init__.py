"""The parts of `SystemMetrics`: its probes, their sampler, and counting each host once."""
