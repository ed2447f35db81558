"""Units, workflows, gates and the job queue."""
