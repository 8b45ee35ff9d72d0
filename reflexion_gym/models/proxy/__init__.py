"""The server on loopback through which a program calls the run's model."""
