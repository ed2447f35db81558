"""Figures from queries."""
