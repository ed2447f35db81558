"""The system recorder: its probes, their sampler, and counting each host once."""
