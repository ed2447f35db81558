"""Rules that return typed findings, and apart from them the wording of those findings."""
