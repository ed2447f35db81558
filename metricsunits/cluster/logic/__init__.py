"""What master and slave decide. Nothing here owns a socket, a thread or a clock."""
