"""The HTML report: the data of its sections, and in `assets/` its template, styles and scripts."""
