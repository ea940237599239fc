"""Every job as a function. Commands only parse, call these and print."""
