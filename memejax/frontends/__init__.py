"""What people call: `minimize`, plots and the command line. Host-side code lives here."""
