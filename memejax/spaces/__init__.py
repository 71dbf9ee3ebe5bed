"""Search spaces: how users describe them, and all that depends on the kind of a variable."""
