"""One module for each command, with `add_parser(commands)` and `run(args)`."""
