"""From a table to a formula. Formulas are edited on the host, and their constants fitted by the interpreter."""
