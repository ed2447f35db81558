"""How the workflow's code and its payloads travel between processes."""
