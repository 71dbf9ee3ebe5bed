"""Tables as people save them. What is ambiguous is refused with its cause, and what is left out is said."""
