"""Real small trainings, healthy or with a planted fault, against which `diagnose` is scored."""
