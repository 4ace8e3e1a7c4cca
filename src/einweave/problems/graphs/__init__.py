"""Independent sets, cuts and spin glasses, and the files that graphs come in."""
