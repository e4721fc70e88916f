"""From bufferized IR to the host program."""
