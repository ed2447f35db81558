"""Spans: timelines, pipelines, step times and latency ranges."""
