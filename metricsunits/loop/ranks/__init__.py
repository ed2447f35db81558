"""How the ranks of one launch share a run folder, through the file system alone."""
