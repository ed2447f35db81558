"""The parts of the HTML report: the data of its sections, its template, its styles and its scripts."""
