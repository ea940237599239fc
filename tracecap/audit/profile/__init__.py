"""What the declared work looks like: enrolment, screening and distance."""
