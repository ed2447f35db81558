"""The colours that the picture of arrays and the report share. Red is kept for NaN and inf."""

BROKEN = "#d1242f"
SLAVES = ("#2563c9", "#e8890c", "#1a9a6c", "#8a4fd3", "#12a5c2", "#8a6a3b", "#d264b6", "#5b6675")
