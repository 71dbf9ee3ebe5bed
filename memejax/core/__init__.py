"""Spaces, problems, the algorithm protocol and the driver. Everything else imports toward here."""
