"""Values and protocols: what every other folder builds on."""
