"""The search for the structure of a formula. It runs on the host, and hands each candidate to `fitting`."""
